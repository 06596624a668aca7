"""One kernel in many equivalent spellings, from tests/passes/spellings.cpp. The fastest is the peer of all."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tilejit
from attention_tools import eager, hide_outside_band
from method import Contest, judged, medians, normal, prepare_gpu, worst_error
from options import Options, sizes
from report import Report

CASES = {"attention-spellings": "shape=64x4096x128", "gemm-spellings": "shape=4096x4096x4096"}
ATTENTION = (
    "lesson sum_last rescale_first one_loop named_weight weight_first with_expect counter running_key "
    "one_line_sum under_if own_clear"
)
GEMM = (
    "lesson clamped_row first_clears clear_in_loop under_if mask_in_tile running_offset inner_loop sliced_depth "
    "load_loops inverted_guard store_loop guarded_store"
)


def contests(
    kernel: str, names: str, arguments: Sequence[Tensor], out: Tensor, want: Tensor, flops: int
) -> dict[str, Contest]:
    return {
        name: Contest(tilejit.Function(f"{kernel}_spelled_{name}").bind(*arguments), {}, [(out, want)], flops=flops)
        for name in names.split()
    }


def attention(shape: str) -> dict[str, Contest]:
    q, k, v = (normal(*sizes(shape), dtype="f16") for _ in range(3))
    out = torch.empty_like(q)
    want, _ = eager(q[None], k[None], v[None], lambda scores, _batch, _head: hide_outside_band(scores, causal=True))
    return contests("attention", ATTENTION, (q, k, v, out), out, want[0], flops=2 * q.numel() * k.shape[1])


def gemm(shape: str) -> dict[str, Contest]:
    m, n, k = sizes(shape)
    a, b = normal(m, k, dtype="f16"), normal(k, n, dtype="f16")
    c, mask = a.new_empty((m, n)), a.new_ones((k + 63) // 64, dtype=torch.int32)
    return contests("gemm", GEMM, (a, b, c, mask), c, a.float() @ b.float(), flops=2 * m * n * k)


def run(options: Options, report: Report) -> None:
    prepare_gpu("spellings", options, report)
    for case, label, settings in options.variants(CASES):
        torch.manual_seed(0)
        spellings = (attention if case == "attention-spellings" else gemm)(**settings)
        errors = [worst_error(contest) for contest in spellings.values()]
        times = medians([contest.ours for contest in spellings.values()], options.rounds)
        best = min(zip(times, spellings, strict=True))
        for (name, contest), error, time in zip(spellings.items(), errors, times, strict=True):
            report.add(judged("spellings", f"{label} {name}", contest, error, time, best))
