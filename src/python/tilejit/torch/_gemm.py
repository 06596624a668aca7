"""Matrix products."""

import math
from typing import Any

import torch
from torch import Tensor

from .._native import Error, PositionalOperation
from ._dispatch import is_unobserved, require_plain
from ._tensors import with_mergeable_rows

_TENSORS = "a b out bias residual up up_bias a_scale b_scale up_scale group_sizes"
_OPTIONS = "activation scaling tf32 fast_sums constant_weights batch_invariant dynamic_m match_strides"
_GEMM = PositionalOperation("gemm", f"{_TENSORS} {_OPTIONS}".split())


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor.reshape(1, -1)


def _as_vector(scale: Tensor | None) -> Tensor | None:
    return scale.view(1) if scale is not None and scale.ndim == 0 else scale


def _result(a: Tensor, b: Tensor, out_dtype: torch.dtype, *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], *b.shape[-1:]), dtype=out_dtype)


def _launch(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype,
    bias: Tensor | None,
    residual: Tensor | None,
    up: Tensor | None,
    up_bias: Tensor | None,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    up_scale: Tensor | None,
    group_sizes: Tensor | None,
    activation: str,
    scaling: str,
    tf32: bool,
    fast_sums: bool,
    constant_weights: bool = False,
    batch_invariant: bool = False,
) -> Tensor:
    *rows, _ = a.shape or [0]  # The operation refuses a rank of 0.
    *matrices, n = b.shape or [0]
    out = a.new_empty(*rows, n) if out_dtype is a.dtype else _result(a, b, out_dtype)
    if group_sizes is not None:
        out.zero_()  # Only the GPU knows where the last group ends.
    if len(matrices) > 1 or len(rows) == 1:
        m = rows[-1] if rows else 1
    else:
        m, a = math.prod(rows), with_mergeable_rows(a)
        residual = residual if residual is None else with_mergeable_rows(residual)
    dynamic_m = m.bit_count() != 1  # Powers of two are few and common enough for binaries of their own.
    _GEMM(a, b, out, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes, activation, scaling, tf32,
          fast_sums, constant_weights, batch_invariant, dynamic_m, True)  # fmt: skip
    return out


_gemm = torch.library.custom_op("tilejit::gemm", _launch, mutates_args=())


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, _, _, up, *_, group_sizes, activation, scaling, ctx.tf32, _, _, _ = inputs
    ctx.is_linear = a.dtype.itemsize > 1 and up is None and group_sizes is None and activation == scaling == "none"
    ctx.save_for_backward(a, b)


def _gradients(ctx: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
    if not ctx.is_linear:
        raise Error(
            "gemm has no gradient with an activation, up, scales, groups or 8-bit operands. Use torch.no_grad()."
        )
    a, b = ctx.saved_tensors
    for_a, for_b, _, for_bias, for_residual, *others = ctx.needs_input_grad
    narrow = of_out.to(a.dtype).contiguous()
    left, right = (a, narrow) if b.dim() == 3 else (_as_rows(a), _as_rows(narrow))
    return (
        gemm(narrow, b.mT, tf32=ctx.tf32) if for_a else None,
        # For a linear layer's weight.T, this has the weight's own strides.
        gemm(right.mT, left, tf32=ctx.tf32).mT if for_b else None,
        None,
        (of_out if b.dim() == 3 else _as_rows(of_out)).sum(-2, dtype=torch.float32) if for_bias else None,
        of_out if for_residual else None,
        *(None for _ in others),
    )


_gemm.register_fake(_result)
_gemm.register_autograd(_gradients, setup_context=_save_factors)


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str = "none",
    residual: Tensor | None = None,
    up: Tensor | None = None,
    up_bias: Tensor | None = None,
    scaling: str = "none",
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    up_scale: Tensor | None = None,
    group_sizes: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    tf32: bool = False,
    fast_sums: bool = False,
    constant_weights: bool = False,
    batch_invariant: bool = False,
) -> Tensor:
    """`activation(a @ b + bias) * (a @ up + up_bias) + residual`. A linear layer is `gemm(x, weight.T)`."""
    launch: Any = _launch
    if not is_unobserved(a, b, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes):
        factors = {"a": a, "b": b, "up": up, "a_scale": a_scale, "b_scale": b_scale, "up_scale": up_scale}
        require_plain("gemm", **factors, bias=bias, up_bias=up_bias, residual=residual, group_sizes=group_sizes)
        launch = _gemm
    if out_dtype is None:
        out_dtype = a.dtype
        if out_dtype.itemsize == 1:
            raise Error(f"gemm: out_dtype is missing, but it is needed where a is {a.dtype}.")
    if scaling == "tensor":
        a_scale, b_scale, up_scale = _as_vector(a_scale), _as_vector(b_scale), _as_vector(up_scale)
    out: Tensor = launch(a, b, out_dtype, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes,
                         activation, scaling, tf32, fast_sums, constant_weights, batch_invariant)  # fmt: skip
    return out
