"""The rotary embedding, and the append to a paged KV cache."""

import torch
from torch import Tensor

from .._native import Operation
from ._dispatch import is_unobserved, require_plain

_ROPE = Operation("rope_and_append")
_TENSORS = ["q", "k", "cos_sin", "positions", "slots", "k_cache", "v", "v_cache", "k_scale", "v_scale", "q_norm", "k_norm"]


def _launch(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, slots: Tensor | None, k_cache: Tensor | None,
    v: Tensor | None, v_cache: Tensor | None, k_scale: Tensor | None, v_scale: Tensor | None, q_norm: Tensor | None,
    k_norm: Tensor | None, interleaved: bool, rotary_start: int, eps: float, norm_offset: float
) -> None:  # fmt: skip
    _ROPE(
        q=q, k=k, cos_sin=cos_sin, positions=positions, slots=slots, k_cache=k_cache, v=v, v_cache=v_cache,
        k_scale=k_scale, v_scale=v_scale, q_norm=q_norm, k_norm=k_norm, interleaved=interleaved,
        rotary_start=rotary_start, eps=eps, norm_offset=norm_offset,
    )  # fmt: skip


_rope = torch.library.custom_op("tilejit::rope_and_append", _launch, mutates_args=("q", "k", "k_cache", "v_cache"))


def rope_and_append(
    q: Tensor,
    k: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    *,
    slots: Tensor | None = None,
    k_cache: Tensor | None = None,
    v: Tensor | None = None,
    v_cache: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    interleaved: bool = False,
    rotary_start: int = 0,
    eps: float = 1e-6,
    norm_offset: float = 0.0,
) -> None:
    """Rotates q and k [tokens, heads, size] in place, and stores k and v at `slots` of the caches."""
    tensors = q, k, cos_sin, positions, slots, k_cache, v, v_cache, k_scale, v_scale, q_norm, k_norm
    if is_unobserved(*tensors):
        _launch(*tensors, interleaved, rotary_start, eps, norm_offset)
    else:
        require_plain("rope_and_append", **dict(zip(_TENSORS, tensors, strict=True)))
        _rope(*tensors, interleaved, rotary_start, eps, norm_offset)
