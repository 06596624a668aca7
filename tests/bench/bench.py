"""Measures tilejit beside its peers, and gives a table, JSON and a chart. The ratio is the peer's time over ours.

examples:
  ./run bench
  ./run bench dsl --case 'rms_resident shape=8192x8192 rows=1,2,4' --case 'gemm_relu tile=128x128x64 stages=3,5'
"""

import argparse
import importlib
import json
import os
import pkgutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import chart
import suites
from options import Options
from report import Report

ROOT = Path(__file__).resolve().parents[2]


def import_suite(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"suites.{name.replace('-', '_')}")
    except ModuleNotFoundError as error:
        raise SystemExit(
            f"The suite {name} needs the Python package {error.name}. ./run pytorch fetches PyTorch."
        ) from error


def main() -> int:
    known = [module.name.replace("_", "-") for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("./run bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument(
        "--case", action="append", default=[], help="run only 'NAME [KEY=VALUE,...]...'; may be repeated"
    )
    parser.add_argument("--tuned", action="store_true", help="also run the GEMM cases with the autotuner's winners")
    parser.add_argument("--tilelang", type=Path, metavar="CHECKOUT", help="its examples are the catalogue's peers")
    parser.add_argument("--rounds", type=int, default=7, help="turns that count for each side")
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build", help="use these binaries, and build nothing")
    parser.add_argument("--json", type=Path, help="by default bench.json in the build folder")
    arguments = parser.parse_args()
    arguments.suites = [name.replace("_", "-") for name in arguments.suites]
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"there is no suite {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    options = Options(arguments.build_dir, arguments.rounds, arguments.case, arguments.tuned, arguments.tilelang)
    # Launches take the winners that a cache holds, which would pass for the defaults.
    cache = tempfile.TemporaryDirectory()
    os.environ["TILEJIT_CACHE_DIR"] = cache.name
    sys.path.insert(0, str(options.build_dir.resolve() / "python"))
    modules = [import_suite(name) for name in arguments.suites or known]
    cases = [name for module in modules for name in module.CASES]
    if unknown := {case.partition(" ")[0] for case in options.cases} - set(cases):
        parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(cases)}")

    path = arguments.json or options.build_dir / "bench.json"
    report = Report(path)
    for module in modules:
        module.run(options, report)
    results = json.loads(path.read_text())
    path.with_suffix(".svg").write_text(chart.draw(results))
    print(*chart.summaries(results["rows"]), sep="\n")
    print(f"GPU: {report.gpu or 'none'}. Wrote {path} and {path.with_suffix('.svg')}.")
    return 1 if any(row.failed for row in report.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
