"""What a launch from Python costs on the CPU. The product is small, so that the GPU keeps up."""

import functools
import statistics
import timeit

import torch

import tilejit
import tilejit.torch
from method import Launch, normal, run_cases
from options import Options, Settings, sizes
from report import Report, Row

CASES = {"call": "shape=64x64x64 through=bind,Function,tilejit.torch,torch.mm"}
_CALLS_A_ROUND = 500


def _call(shape: str, through: str) -> Launch:
    m, n, k = sizes(shape)
    a, b, out = (normal(*extents, dtype="bf16") for extents in ((m, k), (k, n), (m, n)))
    function = tilejit.Function("gemm", dtype=a.dtype, M=m, N=n, K=k, transpose_b=False)
    calls: dict[str, Launch] = {
        "bind": function.bind(a, b, out),
        "Function": functools.partial(function, a, b, out),
        "tilejit.torch": functools.partial(tilejit.torch.gemm, a, b),
        "torch.mm": functools.partial(torch.mm, a, b),
    }
    return calls[through]


def run(options: Options, report: Report) -> None:
    def row_of(_name: str, label: str, settings: Settings) -> Row:
        call = _call(**settings)
        call()
        seconds = timeit.repeat(call, torch.cuda.synchronize, repeat=options.rounds, number=_CALLS_A_ROUND)
        return Row("python-calls", label, ours_us=statistics.median(seconds) / _CALLS_A_ROUND * 1e6)

    run_cases("python-calls", CASES, row_of, options, report)
