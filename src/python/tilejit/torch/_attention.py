"""Attention and paged decode, forward."""

from typing import Any

import torch
from torch import Tensor

from .._native import Error, PositionalOperation
from ._dispatch import is_unobserved, require_plain

_ATTENTION = PositionalOperation(
    "attention", ["q", "k", "v", "out", "log_sum_exp", "query_starts", "key_starts", "causal", "window", "scale"]
)
_PAGED_DECODE = PositionalOperation(
    "paged_decode", ["q", "k", "v", "out", "log_sum_exp", "block_table", "lengths", "scale"]
)


def _results(q: Tensor, log_sum_exp: bool) -> tuple[Tensor, Tensor | None]:
    """A transposed view of BSHD gives another."""
    return torch.empty_like(q), q.new_empty(q.shape[:-1], dtype=torch.float32) if log_sum_exp else None


def _as_tensors(out: Tensor, logs: Tensor | None) -> tuple[Tensor, Tensor]:
    """An operator can't return None."""
    return out, out.new_empty(0, dtype=torch.float32) if logs is None else logs


def _checked_scale(kernel: str, scale: float | None) -> float | None:
    if scale == 0:  # which the operation would take for the default
        raise Error(f"{kernel}: scale is 0, but it must be positive, or None for the usual one.")
    return None if scale is None else float(scale)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    causal: bool,
    window: int,
    scale: float | None,
    log_sum_exp: bool,
) -> tuple[Tensor, Tensor | None]:
    scale = _checked_scale("attention", scale)
    out, logs = _results(q, log_sum_exp)
    if query_starts is not None:  # Only the GPU knows which rows are in no sequence.
        out.zero_()
        if logs is not None:
            logs.zero_()
    _ATTENTION(q, k, v, out, logs, query_starts, key_starts, causal, window, scale)
    return out, logs


def _decode(
    q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, lengths: Tensor, scale: float | None, log_sum_exp: bool
) -> tuple[Tensor, Tensor | None]:
    scale = _checked_scale("paged_decode", scale)
    out, logs = _results(q, log_sum_exp)
    _PAGED_DECODE(q, k, v, out, logs, block_table, lengths, scale)
    return out, logs


@torch.library.custom_op("tilejit::attention", mutates_args=())
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    causal: bool,
    window: int,
    scale: float | None,
    log_sum_exp: bool,
) -> tuple[Tensor, Tensor]:
    return _as_tensors(*_attend(q, k, v, query_starts, key_starts, causal, window, scale, log_sum_exp))


@torch.library.custom_op("tilejit::paged_decode", mutates_args=())
def _paged_decode(
    q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, lengths: Tensor, scale: float | None, log_sum_exp: bool
) -> tuple[Tensor, Tensor]:
    return _as_tensors(*_decode(q, k, v, block_table, lengths, scale, log_sum_exp))


for _operator in (_attention, _paged_decode):
    _operator.register_fake(lambda q, *rest: _as_tensors(*_results(q, rest[-1])))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    log_sum_exp: bool = False,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v`; with `log_sum_exp`, a pair. `causal` aligns the last query with the last key."""
    if is_unobserved(q, k, v, query_starts, key_starts):
        out, logs = _attend(q, k, v, query_starts, key_starts, causal, window, scale, log_sum_exp)
    else:
        require_plain("attention", q=q, k=k, v=v, query_starts=query_starts, key_starts=key_starts)
        out, logs = _attention(q, k, v, query_starts, key_starts, causal, window, scale, log_sum_exp)
    return (out, logs) if log_sum_exp else out


def paged_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    log_sum_exp: bool = False,
) -> Any:
    """Attention of one query for each sequence over a paged cache; with `log_sum_exp`, a pair."""
    if is_unobserved(q, k, v, block_table, lengths):
        out, logs = _decode(q, k, v, block_table, lengths, scale, log_sum_exp)
    else:
        require_plain("paged_decode", q=q, k=k, v=v, block_table=block_table, lengths=lengths)
        out, logs = _paged_decode(q, k, v, block_table, lengths, scale, log_sum_exp)
    return (out, logs) if log_sum_exp else out
