"""The grouped kernels::Gemm against torch._grouped_mm. A shape is groups x M x N x K."""

import torch

import tilejit
from gemm_tools import TUNING, tuning_of
from method import DEVICE, Contest, normal, run_contests
from options import Options, sizes
from report import Report

CASES = {"grouped": f"shape=128x32768x1536x2048,8x8192x14336x4096,128x256x1536x2048 {TUNING}"}


def uneven_sizes(groups: int, rows: int) -> torch.Tensor:
    """Each row draws its group, and some groups are three times as likely as others."""
    drawn = torch.multinomial(0.5 + torch.rand(groups, device=DEVICE), rows, replacement=True)
    return drawn.bincount(minlength=groups).int()


def grouped(shape: str, **tuning: str) -> Contest:
    groups, m, n, k = sizes(shape)
    a, b = normal(m, k, dtype="bf16"), normal(groups, n, k, dtype="bf16") * k**-0.5
    group_sizes, out = uneven_sizes(groups, m), a.new_empty(m, n)
    ends = group_sizes.cumsum(0, dtype=torch.int32)
    want = torch.cat([rows.float() @ own.float().T for rows, own in zip(a.split(group_sizes.tolist()), b, strict=True)])
    ours = tilejit.Operation("gemm").bind(
        a=a, b=b, out=out, group_sizes=group_sizes, transpose_b=True, **tuning_of(**tuning)
    )
    peers = {"_grouped_mm": lambda: torch._grouped_mm(a, b.mT, ends)}
    return Contest(ours, peers, [(out, want)], flops=2 * m * n * k)


def run(options: Options, report: Report) -> None:
    run_contests("grouped", CASES, [grouped], options, report)
