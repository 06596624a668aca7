"""Usage: exports.py CLANG BUILD. Checks that the libraries export what the public headers declare, and nothing else."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl", "CXXConversionDecl"}
WHOLE = ["src/libtilejit.so", "kernels/libtilejit_kernels.so", "src/cli/libtilejit_command.so"]


def demangled(names: list[str]) -> set[str]:
    """A constructor's several symbols become one."""
    return set(subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines())


def declarations_in(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    if node.get("kind") not in FUNCTIONS and not node.get("kind", "").endswith("TemplateDecl"):
        for child in node.get("inner", []):
            yield from declarations_in(child)


def is_defined_in_a_library(function: dict[str, Any]) -> bool:
    has_body = any(child.get("kind") == "CompoundStmt" for child in function.get("inner", []))
    return not has_body and not {"isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure"} & function.keys()


def declared(clang: str) -> list[dict[str, Any]]:
    source = "".join(f'#include "{header}"\n' for header in sorted((ROOT / "include").rglob("*.h*")))
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=tilejit"]
    command = [clang, "-std=c++20", f"-I{ROOT / 'include'}", "-fsyntax-only", *dump, "-xc++", "-"]
    trees = json.loads("[" + subprocess.check_output(command, input=source, text=True).replace("\n}\n{", "},{") + "]")
    return [node for tree in trees for node in declarations_in(tree)]


def exported(library: Path, kinds: str) -> set[str]:
    lines = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True).splitlines()
    return demangled([name for _, kind, name in map(str.split, lines) if kind in kinds])


def main() -> int:
    nodes, build = declared(sys.argv[1]), Path(sys.argv[2])
    functions = [node for node in nodes if node.get("kind") in FUNCTIONS and "mangledName" in node]
    classes = {node["name"] for node in nodes if node.get("completeDefinition") and "name" in node}
    public = demangled([function["mangledName"] for function in functions])
    inline = demangled([function["mangledName"] for function in functions if not is_defined_in_a_library(function)])
    findings = []
    for library in [*WHOLE, "src/libtilejit_runtime.so"]:
        # A class's constants, implicit members and type information have weak symbols.
        weak = exported(build / library, "WVu")
        of_classes = {name for name in weak if classes & set(name.partition("(")[0].split("::")[-2:])}
        leaked = (exported(build / library, "TBDRi") | weak) - public - of_classes
        findings += [f"{library} exports {name}" for name in leaked]
    missing = public - inline - {name for library in WHOLE for name in exported(build / library, "T")}
    findings += [f"no library exports {name}" for name in missing]
    print(*sorted(findings), sep="\n", end="\n" if findings else "")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
