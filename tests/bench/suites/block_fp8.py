"""kernels::Gemm on e4m3 with DeepSeek's block scales against cuBLASLt."""

import functools

import torch
from torch import Tensor

import checkpoints
import tilejit
import tilejit.torch as tj
from gemm_tools import TUNING, tuning_of
from method import DEVICE, Contest, copies_for, normal, rotated, run_contests
from options import Options, sizes
from report import Report

CASES = {"block_fp8": f"shape=4096x7168x16384,4096x24576x1536,64x7168x16384 {TUNING}"}


def block_fp8(shape: str, **tuning: str) -> Contest:
    m, n, k = sizes(shape)
    weight = checkpoints.fp8(n, k, device=DEVICE)
    b, b_scale = weight.tensors["codes"], weight.tensors["scales"]
    a, a_scale = tj.quantize(normal(m, k, dtype="bf16"), by_block=True)
    out = torch.empty((m, n), dtype=torch.bfloat16, device=DEVICE)
    want = (a.float() * a_scale.repeat_interleave(128, 1)) @ weight.values.T
    options = {"transpose_b": True, "scaling": "block", "constant_weights": True, **tuning_of(**tuning)}
    gemm = functools.partial(tilejit.Operation("gemm"), a_scale=a_scale, b_scale=b_scale, **options)
    by_columns = a_scale.T.contiguous().T

    def cublaslt(a: Tensor, b: Tensor, out: Tensor) -> None:
        torch._scaled_mm(a, b.T, by_columns, b_scale.T, out_dtype=out.dtype, out=out)

    copies = copies_for(m * n * k, a.nbytes + b.nbytes + out.nbytes)  # fp8 runs at twice the rate
    ours = rotated(lambda a, b, out: gemm(a=a, b=b, out=out), [a, b, out], copies)
    return Contest(ours, {"cuBLASLt": rotated(cublaslt, [a, b, out], copies)}, [(out, want)], flops=2 * m * n * k)


def run(options: Options, report: Report) -> None:
    run_contests("block-fp8", CASES, [block_fp8], options, report)
