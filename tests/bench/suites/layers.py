"""kernels::Gemm against cuBLAS on random linear layers, as an engine runs them. No cost is fitted to these."""

import functools
import random

import torch
from torch import Tensor

import tilejit
from gemm_tools import TUNING, tuning_of
from method import Contest, copies_for, normal, rotated, run_contests
from options import Options, sizes
from report import Report

_WIDTHS = (768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 11008, 13824, 14336)


def _random_shapes(count: int) -> str:
    """From 1 to 8,192 tokens through layers of usual widths."""
    draw = random.Random(2)
    shapes = ((round(2 ** draw.triangular(0, 13, 12)), *draw.choices(_WIDTHS, k=2)) for _ in range(count))
    return ",".join("x".join(map(str, shape)) for shape in shapes)


CASES = {"linear": f"shape={_random_shapes(100)} constant_weights=yes batch_invariant=no {TUNING}"}


def linear(shape: str, constant_weights: str, batch_invariant: str, **tuning: str) -> Contest:
    m, n, k = sizes(shape)
    a, b = normal(m, k, dtype="bf16"), normal(n, k, dtype="bf16") * k**-0.5
    out = a.new_empty(m, n)
    flags = {"constant_weights": constant_weights == "yes", "batch_invariant": batch_invariant == "yes"}
    gemm = functools.partial(tilejit.Operation("gemm"), transpose_b=True, **flags, **tuning_of(**tuning))

    def cublas(a: Tensor, b: Tensor, out: Tensor) -> None:
        torch.mm(a, b.T, out=out)

    copies = copies_for(2 * m * n * k, a.nbytes + b.nbytes + out.nbytes)
    ours = rotated(lambda a, b, out: gemm(a=a, b=b, out=out), [a, b, out], copies)
    peers = {"cuBLAS": rotated(cublas, [a, b, out], copies)}
    return Contest(ours, peers, [(out, a.float() @ b.float().T)], flops=2 * m * n * k)


def run(options: Options, report: Report) -> None:
    run_contests("layers", CASES, [linear], options, report)
