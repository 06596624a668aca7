"""The rotary embedding, and the append to a paged KV cache."""

from typing import Any

import torch
from torch import Tensor

from .._native import Error, PositionalOperation
from ._dispatch import is_unobserved, require_plain
from ._tensors import dense_like

_TENSORS = ["q", "k", "cos_sin", "positions", "slots", "k_cache", "v", "v_cache", "k_scale", "v_scale"]
_TENSORS += ["q_norm", "k_norm"]
_APPEND = PositionalOperation("rope_and_append", [*_TENSORS, "interleaved", "rotary_start", "eps", "norm_offset"])
_ROTATE = PositionalOperation("rope_and_append", [*_TENSORS[:4], "interleaved", "rotary_start", "inverse"])


def _launch(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, slots: Tensor | None, k_cache: Tensor | None,
    v: Tensor | None, v_cache: Tensor | None, k_scale: Tensor | None, v_scale: Tensor | None, q_norm: Tensor | None,
    k_norm: Tensor | None, interleaved: bool, rotary_start: int, eps: float, norm_offset: float
) -> None:  # fmt: skip
    _APPEND(q, k, cos_sin, positions, slots, k_cache, v, v_cache, k_scale, v_scale, q_norm, k_norm, interleaved,
            rotary_start, eps, norm_offset)  # fmt: skip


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


@torch.library.custom_op("tilejit::rope", mutates_args=())
def _rotated(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, interleaved: bool, rotary_start: int, inverse: bool
) -> tuple[Tensor, Tensor]:
    q, k = dense_like(q).copy_(q), dense_like(k).copy_(k)
    _ROTATE(q, k, cos_sin, positions, interleaved, rotary_start, inverse)
    return q, k


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    _, _, cos_sin, positions, *ctx.pairing, ctx.inverse = inputs
    ctx.save_for_backward(cos_sin, positions)


def _gradients(ctx: Any, of_q: Tensor, of_k: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[2]:
        raise Error("rope has no gradient for cos_sin. Detach it.")
    return *_rotated(of_q, of_k, *ctx.saved_tensors, *ctx.pairing, not ctx.inverse), *[None] * 5


_rotated.register_fake(lambda q, k, *_: (dense_like(q), dense_like(k)))
_rotated.register_autograd(_gradients, setup_context=_save)


def rope(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, *, interleaved: bool = False, rotary_start: int = 0
) -> tuple[Tensor, Tensor]:
    """Rotated copies of q and k [tokens, heads, size], with gradients."""
    require_plain("rope", q=q, k=k, cos_sin=cos_sin, positions=positions)
    rotated: tuple[Tensor, Tensor] = _rotated(q, k, cos_sin, positions, interleaved, rotary_start, False)
    return rotated
