"""What `batch_invariant` costs: the same GEMM without it is the peer."""

import dataclasses
from collections.abc import Callable

from method import Contest, run_contests
from options import Options, Settings
from report import Report
from suites import layers, quantized

# A later setting replaces an earlier one.
CASES = {
    "int4": f"{quantized.CASES['int4']} shape=6144x4096,14336x4096,4096x14336 m=1,16,128,1024",
    "linear": f"{layers.CASES['linear']} shape=1x4096x4096,16x4096x14336,128x4096x4096,1024x4096x4096",
}


def _against_default(make: Callable[..., Contest], settings: Settings) -> Contest:
    default, invariant = (make(**settings | {"batch_invariant": flag}) for flag in ("no", "yes"))
    return dataclasses.replace(invariant, peers={"the default": default.ours}, tag="")


def int4(**settings: str) -> Contest:
    return _against_default(quantized.int4, settings)


def linear(**settings: str) -> Contest:
    return _against_default(layers.linear, settings)


def run(options: Options, report: Report) -> None:
    run_contests("batch-invariant", CASES, [int4, linear], options, report)
