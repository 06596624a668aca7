"""Usage: compilers.py COMPILER... Checks that each accepts the public headers, kernels/ and samples/ without a warning.

Each file is compiled alone, as a user's would be. The build's unity files hide a header that works only after another.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "kernels", "samples")]
INCLUDES.append("-idirafter/usr/include")  # A compiler from conda-forge has its own system headers, without fmt.
# Parsing headers is most of the time, so each folder's files share precompiled ones.
STANDARD_HEADERS = "algorithm chrono cmath filesystem functional map memory optional random span variant vector"
PRECOMPILED = {"include": [], "kernels": ["tilejit/lang.hpp"], "samples": ["tilejit/tilejit.hpp"]}


def findings(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{' '.join(command)}\n{result.stderr}"


def check(compiler: str, folder: str, scratch: Path) -> str:
    common, empty = scratch / "common.hpp", scratch / "empty.cpp"
    common.write_text("".join(f"#include <{name}>\n" for name in STANDARD_HEADERS.split() + PRECOMPILED[folder]))
    subprocess.run([compiler, *FLAGS, *INCLUDES, common, "-o", f"{common}.gch"], check=True)
    empty.touch()
    paths = sorted((ROOT / folder).rglob("*.h*" if folder == "include" else "*.cpp"))
    inputs = [
        [str(path)] if path.suffix == ".cpp" else ["-include", str(path), str(empty)]
        for path in paths
        if "<cuda_runtime_api.h>" not in path.read_text() and "build" not in path.relative_to(ROOT).parts
    ]
    command = [compiler, *FLAGS, *INCLUDES, "-fsyntax-only", "-include", str(common)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return "".join(pool.map(findings, (command + files for files in inputs)))


def main() -> int:
    text = ""
    for compiler, folder in itertools.product(sys.argv[1:], PRECOMPILED):
        with tempfile.TemporaryDirectory() as scratch:
            text += check(compiler, folder, Path(scratch))
    print(text, end="")
    return 1 if text else 0


if __name__ == "__main__":
    sys.exit(main())
