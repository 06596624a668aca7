"""kernels::PagedAttention against the memory's limit for the keys that it sees, with one plan for 32 layers.

`batch` is sequences x keys, joined by +; or log_normal x sequences x median.
"""

import torch

from attention_tools import DECODE_TUNING
from method import Contest, Rotation, run_contests
from options import Options, sizes
from paged_tools import PagedBatch
from report import Report

_REST = f"page=16 {DECODE_TUNING}"
CASES = {
    "one_query": f"batch=32x4096,1x32768+63x512,log_normalx64x1000 {_REST}",
    "sliding_window": f"batch=64x32768 window=1024 {_REST}",
    "speculation": f"batch=32x4096 queries=4 {_REST}",
    "fp8_cache": f"batch=64x4096 {_REST}",
    "latent": f"batch=64x4096 heads=16 {_REST}",
}


def _counts(batch: str, queries: str = "1") -> tuple[list[int], list[int]]:
    """Each sequence's queries and keys."""
    if batch.startswith("log_normal"):
        count, median = sizes(batch.removeprefix("log_normalx"))
        lengths = [max(round(median * factor), 1) for factor in torch.randn(count).exp().tolist()]
    else:
        lengths = [keys for count, keys in map(sizes, batch.split("+")) for _ in range(count)]
    return [int(queries)] * len(lengths), lengths


def _contest(problem: PagedBatch, tuning: dict[str, str]) -> Contest:
    # A mean of so many values is small, and so must its error be.
    fewest_keys = min(problem.window or max(problem.lengths), *problem.lengths)
    ours = Rotation(problem.launches(2, **tuning))
    return Contest(ours, {}, problem.outputs(), 0, problem.bytes_moved(), fewest_keys**-0.5 / 8)


def one_query(batch: str, page: str, **tuning: str) -> Contest:
    return _contest(PagedBatch(*_counts(batch), page=int(page)), tuning)


def sliding_window(batch: str, window: str, page: str, **tuning: str) -> Contest:
    return _contest(PagedBatch(*_counts(batch), page=int(page), window=int(window)), tuning)


def speculation(batch: str, queries: str, page: str, **tuning: str) -> Contest:
    return _contest(PagedBatch(*_counts(batch, queries), page=int(page)), tuning)


def fp8_cache(batch: str, page: str, **tuning: str) -> Contest:
    return _contest(PagedBatch(*_counts(batch), page=int(page), fp8=True), tuning)


def latent(batch: str, heads: str, page: str, **tuning: str) -> Contest:
    return _contest(PagedBatch(*_counts(batch), int(heads), 1, 576, 512, int(page)), tuning)


def run(options: Options, report: Report) -> None:
    run_contests("paged", CASES, [one_query, sliding_window, speculation, fp8_cache, latent], options, report)
