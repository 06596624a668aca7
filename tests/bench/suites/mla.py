"""MLA decode in kernels::PagedAttention against eager PyTorch on contiguous keys. A shape is batch x keys."""

import torch

from attention_tools import DECODE_TUNING
from method import Contest, Rotation, run_contests
from options import Options, sizes
from paged_tools import PagedBatch
from report import Report

CASES = {"mla_decode": f"shape=64x4096 heads=128 page=64 {DECODE_TUNING}"}


def mla_decode(shape: str, heads: str, page: str, **tuning: str) -> Contest:
    (batch, keys), size, latent = sizes(shape), 576, 512
    problem = PagedBatch([1] * batch, [keys] * batch, int(heads), 1, size, latent, int(page))
    k = torch.cat([problem.sequence(index)[1][0] for index in range(batch)])
    peers = {"Eager PyTorch": Rotation([lambda: (problem.q @ k.mT * size**-0.5).softmax(-1) @ k[..., :latent]])}
    flops = 2 * batch * int(heads) * keys * (size + latent)
    return Contest(Rotation(problem.launches(2, **tuning)), peers, problem.outputs(), flops, 0, keys**-0.5 / 8)


def run(options: Options, report: Report) -> None:
    run_contests("mla", CASES, [mla_decode], options, report)
