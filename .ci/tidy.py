"""Usage: tidy.py [FOLDER...]. Runs clang-tidy on the repository's C++ sources, or on those in the given folders.

Most of clang-tidy's time goes to the standard headers, so a folder is checked as one translation unit.
"""

import collections
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = shutil.which("clang-tidy-22") or "clang-tidy-16"
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]
# What the build defines for single files.
DEFINES = [
    f'-DTILEJIT_{name}=""'
    for name in ("RELEASE", "KEPT_FILES", "KEPT_MANIFEST", "NVRTC_HINT", "PRINTED_PASSES", "VERSION")
]
INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "src", "tests", "kernels", "samples")]
CUDA_HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
SYSTEM_INCLUDES = [f"-isystem{path}" for path in (CUDA_HEADERS, nanobind.include_dir(), sysconfig.get_path("include"))]


def findings(sources: list[Path]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        joined.flush()
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", "--header-filter=.*"]
        command = [CLANG_TIDY, *options, joined.name, "--", *FLAGS, *DEFINES, *INCLUDES, *SYSTEM_INCLUDES]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else result.stdout or result.stderr


def main() -> int:
    patterns = [f"{folder.rstrip('/')}/*.cpp" for folder in sys.argv[1:]] or ["*.cpp"]
    names = subprocess.check_output(["git", "ls-files", *patterns], cwd=ROOT, text=True).splitlines()
    units = collections.defaultdict(list)
    for source in (ROOT / name for name in names):
        code = source.read_text()
        if "<cuda_runtime_api.h>" in code and not CUDA_HEADERS.is_dir():
            print(f"Skipping {source.relative_to(ROOT)}, which needs the CUDA toolkit's headers.")
        else:
            stands_alone = "\nint main(" in code or "\nvoid tilejit_register_kernels(" in code
            units[source if stands_alone else source.parent].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        text = "".join(pool.map(findings, sorted(units.values(), key=len, reverse=True)))
    print(text, end="")
    return 1 if text else 0


if __name__ == "__main__":
    sys.exit(main())
