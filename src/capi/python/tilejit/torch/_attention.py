"""Attention and paged decode, forward."""

from typing import Any

import torch
from torch import Tensor

from .._library import Error
from ._launch import dtype_of, launch, require_plain, require_shape

_FEW_QUERIES = 64


def _results(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The last argument asks for the log-sum-exp, which is otherwise empty. A transposed view of BSHD gives another."""
    return torch.empty_like(q), q.new_empty(q.shape[:-1] if rest[-1] else 0, dtype=torch.float32)


def _heads(kernel: str, q: Tensor, key_heads: int, scale: float | None) -> dict[str, int | float | str]:
    if scale is not None and not scale >= torch.finfo(torch.float32).tiny:  # The kernel takes 0 for the default.
        raise Error(f"{kernel}: scale is {scale}, but it must be positive in f32.")
    dtype = dtype_of(kernel, "q", q.dtype)
    return {"dtype": dtype, "heads": q.shape[1], "key_heads": key_heads, "head_size": q.shape[-1], "scale": scale or 0}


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
    packed = query_starts is not None
    if packed != (key_starts is not None):
        raise Error("attention: query_starts and key_starts come together.")
    rank, form = (3, "[rows, heads, head size] when packed") if packed else (4, "[batch, heads, rows, head size]")
    require_shape("attention", "q", q, q.dim() == rank, form)
    require_shape("attention", "k", k, k.dim() == rank, form)
    out, logs = _results(q, log_sum_exp)
    if packed:  # Only the GPU knows which rows are in no sequence.
        out.zero_()
        logs.zero_()
    launch(
        "attention",
        (q, k, v, out, logs if log_sum_exp else None, query_starts, key_starts),
        **_heads("attention", q, k.shape[1], scale),
        causal=causal,
        window=window,
        packed=packed,
        log_sum_exp=log_sum_exp,
        tile_queries=_FEW_QUERIES if q.shape[0 if packed else 2] <= _FEW_QUERIES else 0,
    )
    return out, logs


@torch.library.custom_op("tilejit::paged_decode", mutates_args=())
def _paged_decode(
    q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, lengths: Tensor, scale: float | None, log_sum_exp: bool
) -> tuple[Tensor, Tensor]:
    require_shape("paged_decode", "q", q, q.dim() == 3, "[batch, heads, head size]")
    require_shape("paged_decode", "k", k, k.dim() == 4, "[pages, page size, key heads, head size]")
    out, logs = _results(q, log_sum_exp)
    launch(
        "paged_decode",
        (q, k, v, block_table, lengths, out, logs if log_sum_exp else None),
        **_heads("paged_decode", q, k.shape[2], scale),
        page_size=k.shape[1],
        log_sum_exp=log_sum_exp,
    )
    return out, logs


_attention.register_fake(_results)
_paged_decode.register_fake(_results)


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
    require_plain("paged_decode", q=q, k=k, v=v, block_table=block_table, lengths=lengths)
    out, logs = _paged_decode(q, k, v, block_table, lengths, scale, log_sum_exp)
    return (out, logs) if log_sum_exp else out
