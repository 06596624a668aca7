"""Chunks of prefill in kernels::PagedAttention against kernels::Attention on contiguous keys, plus the memory's limit
for any decodes in the batch. A shape is sequences x queries x keys, and `decodes` is sequences x keys.
"""

import functools

import torch

import tilejit
from attention_tools import DECODE_TUNING
from method import Contest, Rotation, judged, limit_microseconds, medians, run_cases, worst_error
from options import Options, Settings, sizes
from paged_tools import LAYERS, PagedBatch
from report import Report, Row

CASES = {"chunks": f"shape=4x512x8192 decodes=0x0,64x2048 page=16 {DECODE_TUNING}"}


def _row(label: str, rounds: int, shape: str, decodes: str, page: str, **tuning: str) -> Row:
    (chunks, queries, keys), (others, other_keys) = sizes(shape), sizes(decodes)
    batch = PagedBatch([queries] * chunks + [1] * others, [keys] * chunks + [other_keys] * others, page=int(page))
    q, k, v = (torch.cat(parts) for parts in zip(*map(batch.sequence, range(chunks)), strict=True))
    attend = functools.partial(tilejit.Operation("attention"), q=q, k=k, v=v, out=torch.empty_like(q), causal=True)
    contiguous = Rotation([attend] * LAYERS)
    flops = 4 * q.numel() * (keys - queries // 2)
    contest = Contest(Rotation(batch.launches(1, **tuning)), {}, batch.outputs(), flops)
    error = worst_error(contest)
    ours_us, peer_us = medians([contest.ours, contiguous], rounds)
    peer_us += limit_microseconds(batch.bytes_moved(first=chunks))
    return judged("paged-prefill", label, contest, error, ours_us, (peer_us, "contiguous keys"))


def run(options: Options, report: Report) -> None:
    def row_of(_name: str, label: str, settings: Settings) -> Row:
        return _row(label, options.rounds, **settings)

    run_cases("paged-prefill", CASES, row_of, options, report)
