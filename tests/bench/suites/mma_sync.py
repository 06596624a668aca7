"""Plain loops on mma.sync, fed by TMA as on sm_100 and sm_120, against the same fed by cp.async."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from method import run_cases
from options import Options, Settings
from report import Report, Row

CASES = {"gemm_relu": "shape=4096x4096x4096", "attention": "shape=4x16x4096x128 causal=no,yes"}


def _dsl_row(case: str, target: str, options: Options) -> Row:
    """In a process of its own, since Python has one target for all kernels."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = [sys.executable, "-B", str(Path(__file__).parents[1] / "bench.py"), "dsl", f"--case={case}"]
        command += [f"--rounds={options.rounds}", f"--build-dir={options.build_dir}", f"--json={results}"]
        subprocess.run(command, env=os.environ | {"TILEJIT_ARCH": target}, stdout=subprocess.DEVNULL, check=False)
        (fields,) = json.loads(results.read_text())["rows"]
    row = Row(**fields)
    if row.failed:
        raise RuntimeError(f"on {target}, {row.note}")
    return row


def run(options: Options, report: Report) -> None:
    def row_of(name: str, label: str, settings: Settings) -> Row:
        case = " ".join([name, *map("=".join, settings.items())])
        ours, peer = (_dsl_row(case, target, options) for target in ("sm_90+tma", "sm_90"))
        return Row("mma-sync", label, "cp.async", ours.ours_us, peer.ours_us, ours.error, ours.note)

    run_cases("mma-sync", CASES, row_of, options, report)
