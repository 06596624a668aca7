"""What a launch from Python costs on the CPU. The tensors are small, so that the GPU keeps up."""

import functools
import timeit

import torch
from torch.nn import functional

import tilejit
import tilejit.torch as tj
from method import Launch, normal, run_cases
from options import Options, Settings
from report import Report, Row
from turns import steady_medians

CASES = dict.fromkeys(("bind", "Function", "Operation", "tj.gemm", "tj.linear", "tj.rms_norm", "tj.attention"), "")
_CALLS_A_TURN = 200


def _sides(case: str) -> tuple[Launch, str, Launch]:
    """Our call, and PyTorch's with its name. Those of `tj` allocate their results."""
    a, b, out = (normal(64, 64, dtype="bf16") for _ in range(3))
    tokens, weight, heads = a.view(4, 16, 64), b[0], a.view(1, 2, 32, 64)
    function, operation = tilejit.Function("gemm", M=64, N=64, K=64), tilejit.Operation("gemm")
    in_place = "torch.mm, out=", lambda: torch.mm(a, b, out=out)
    attention = functools.partial(functional.scaled_dot_product_attention, heads, heads, heads, is_causal=True)
    return {
        "bind": (function.bind(a, b, out), *in_place),
        "Function": (lambda: function(a, b, out), *in_place),
        "Operation": (lambda: operation(a=a, b=b, out=out), *in_place),
        "tj.gemm": (lambda: tj.gemm(a, b), "torch.mm", lambda: torch.mm(a, b)),
        "tj.linear": (lambda: tj.gemm(tokens, b.T), "F.linear", lambda: functional.linear(tokens, b)),
        "tj.rms_norm": (lambda: tj.rms_norm(a, weight), "F.rms_norm", lambda: functional.rms_norm(a, (64,), weight)),
        "tj.attention": (lambda: tj.attention(heads, heads, heads, causal=True), "F.sdpa", attention),
    }[case]


def _turn(call: Launch) -> list[float]:
    seconds = timeit.repeat(call, torch.cuda.synchronize, repeat=5, number=_CALLS_A_TURN)
    return [time / _CALLS_A_TURN * 1e6 for time in seconds]


def run(options: Options, report: Report) -> None:
    def row_of(case: str, label: str, _settings: Settings) -> Row:
        ours, peer, theirs = _sides(case)
        times = steady_medians([functools.partial(_turn, call) for call in (ours, theirs)], options.rounds)
        return Row("python-calls", label, peer, *times)

    run_cases("python-calls", CASES, row_of, options, report)
