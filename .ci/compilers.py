"""Usage: compilers.py COMPILER... Checks that each accepts the public headers, kernels/ and samples/ without a warning.

Each file is compiled alone, as a user's would be. The build's unity files hide a header that works only after another.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "kernels", "samples")]
# Parsing these would be most of the time.
STANDARD_HEADERS = "algorithm chrono cmath filesystem functional future map memory optional random span variant vector"


def findings(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{' '.join(command)}\n{result.stderr}"


def check(compiler: str, sources: list[Path], scratch: Path) -> str:
    standard, header = scratch / "standard.hpp", scratch / "header.cpp"
    standard.write_text("".join(f"#include <{name}>\n" for name in STANDARD_HEADERS.split()))
    subprocess.run([compiler, *FLAGS, standard, "-o", f"{standard}.gch"], check=True)
    header.touch()
    command = [compiler, *FLAGS, *INCLUDES, "-fsyntax-only", "-include", str(standard)]
    inputs = [["-include", str(path), str(header)] if path.suffix != ".cpp" else [str(path)] for path in sources]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return "".join(pool.map(findings, (command + files for files in inputs)))


def main() -> int:
    names = subprocess.check_output(
        ["git", "ls-files", "include", "kernels/*.cpp", "samples/*.cpp"], cwd=ROOT, text=True
    )
    paths = (ROOT / name for name in names.splitlines())
    sources = [path for path in paths if "<cuda_runtime_api.h>" not in path.read_text()]
    text = ""
    for compiler in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            text += check(compiler, sources, Path(scratch))
    print(text, end="")
    return 1 if text else 0


if __name__ == "__main__":
    sys.exit(main())
