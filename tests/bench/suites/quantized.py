"""kernels::QuantizedGemm against the memory's limit for up to 16 tokens, and beyond that against cuBLAS in bf16."""

import functools

import torch
from torch import Tensor

import checkpoints
import tilejit
from gemm_tools import TUNING, tuning_of
from method import DEVICE, Contest, copies_for, error_of, normal, rotated, run_contests
from options import Options, sizes
from report import Report

_WEIGHTS = "6144x4096,14336x4096,4096x14336,28672x8192"
_SETTINGS = f"shape={_WEIGHTS} m=1,8,16,64,128,1024,4096 constant_weights=yes batch_invariant=no {TUNING}"
CASES = {"int4": f"{_SETTINGS} symmetric=yes scale_dtype=bf16", "mxfp4": _SETTINGS}


def _contest(
    checkpoint: checkpoints.Checkpoint, m: str, constant_weights: str, batch_invariant: str, **tuning: str
) -> Contest:
    rows, (n, k) = int(m), checkpoint.values.shape
    a, dense = normal(rows, k, dtype="bf16"), checkpoint.values.bfloat16()
    out, want = a.new_empty(rows, n), a.float() @ checkpoint.values.T
    flags = {"constant_weights": constant_weights == "yes", "batch_invariant": batch_invariant == "yes"}
    gemm = functools.partial(tilejit.Operation("quantized_gemm"), **checkpoint.options, **flags, **tuning_of(**tuning))

    def cublas(a: Tensor, b: Tensor, out: Tensor) -> None:
        torch.mm(a, b.T, out=out)

    flops, moved = 2 * rows * n * k, checkpoint.nbytes + a.nbytes + out.nbytes
    copies = copies_for(flops, moved)
    ours = rotated(lambda a, b, out: gemm(a=a, b=b, out=out), [a, checkpoint.pack(), out], copies)
    tag = "decode" if rows <= 16 else "batch" if rows <= 128 else "prefill"
    peers = {} if tag == "decode" else {"cuBLAS": rotated(cublas, [a, dense, out], copies)}
    tolerance = 1.2 * error_of(a @ dense.T, want)
    return Contest(ours, peers, [(out, want)], flops if peers else 0, moved, tolerance, tag)


def int4(shape: str, symmetric: str, scale_dtype: str, **settings: str) -> Contest:
    n, k = sizes(shape)
    options = {"symmetric": symmetric == "yes", "scale_dtype": scale_dtype}
    return _contest(checkpoints.integers("pack_quantized", n, k, **options, device=DEVICE), **settings)


def mxfp4(shape: str, **settings: str) -> Contest:
    return _contest(checkpoints.fp4("mxfp4", *sizes(shape), device=DEVICE), **settings)


def run(options: Options, report: Report) -> None:
    run_contests("quantized", CASES, [int4, mxfp4], options, report)
