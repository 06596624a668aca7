"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from .._library import Error
from ._launch import as_rows, dtype_of, launch, require_plain, require_shape, rows_like

_MOST_ROWS = 2**30


def _is_column_major(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 and matrix.stride(-1) != 1


def _form(a: Tensor, b: Tensor, group_sizes: Tensor | None) -> str:
    if group_sizes is not None:
        require_shape("gemm", "a", a, a.dim() == 2, "[M, K] where there are groups")
        require_shape("gemm", "b", b, b.dim() == 3, "[groups, K, N]")
        return "grouped"
    require_shape("gemm", "b", b, b.dim() in (2, 3), "[K, N] or [batch, K, N]")
    if b.dim() == 3:
        require_shape("gemm", "a", a, a.dim() == 3, "[batch, M, K] where b has a batch")
        return "batched"
    require_shape("gemm", "a", a, a.dim() > 0, "[..., K]")
    return "plain"


def _require_exactly_if(needed: bool, name: str, argument: Tensor | None, when: str) -> None:
    if needed != (argument is not None):
        raise Error(
            f"gemm: {name} is {'missing, but it is needed' if needed else 'given, but it is only used'} {when}."
        )


def _result(a: Tensor, b: Tensor, out_dtype: torch.dtype, *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], *b.shape[-1:]), dtype=out_dtype)


@torch.library.custom_op("tilejit::gemm", mutates_args=())
def _gemm(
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
) -> Tensor:
    form, scaled, gated = _form(a, b, group_sizes), scaling != "none", up is not None
    require_shape("gemm", "b", b, b.shape[-2] == a.shape[-1], f"the {a.shape[-1]} rows that a has columns")
    _require_exactly_if(scaled, "a_scale", a_scale, "with scaling")
    _require_exactly_if(scaled, "b_scale", b_scale, "with scaling")
    _require_exactly_if(scaled and gated, "up_scale", up_scale, "with both up and scaling")
    _require_exactly_if(bias is not None and gated, "up_bias", up_bias, "with both up and bias")
    if up is not None:
        require_shape("gemm", "up", up, up.shape == b.shape, str(list(b.shape)))

    out = rows = _result(a, b, out_dtype)
    if form == "grouped":
        out.zero_()  # Only the GPU knows where the last group ends.
    if form == "plain":
        a, rows = as_rows(a), as_rows(out)
        residual = None if residual is None else rows_like("gemm", "residual", residual, out.shape)
    m, k, n = *a.shape[-2:], b.shape[-1]
    if m > _MOST_ROWS:  # Its bucket would hide it from the kernel.
        raise Error(f"gemm: M is {m}, but it must be from 0 to 2^30.")
    transpose_a, transpose_b = _is_column_major(a), _is_column_major(b)
    if transpose_b:
        b, up = b.mT, None if up is None else up.mT
    launch(
        "gemm",
        (a.mT if transpose_a else a, a_scale, b, b_scale, bias, up, up_scale, up_bias, residual, group_sizes, rows),
        dtype=dtype_of("gemm", "a", a.dtype),
        b_dtype=dtype_of("gemm", "b", b.dtype),
        out_dtype=dtype_of("gemm", "out", out_dtype),
        bias_dtype=dtype_of("gemm", "bias", out_dtype if bias is None else bias.dtype),
        M=m,
        N=n,
        K=k,
        dynamic_m=m.bit_count() != 1,  # Powers of two are few and common enough for binaries of their own.
        form=form,
        batch=1 if form == "plain" else b.shape[0],
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        scaling=scaling,
        bias=bias is not None,
        activation=activation,
        up=gated,
        residual=residual is not None,
        tf32=tf32,
        fast_sums=fast_sums,
    )
    return out


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, _, _, up, *_, group_sizes, activation, scaling, ctx.tf32, _ = inputs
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
    left, right = (a, narrow) if b.dim() == 3 else (as_rows(a), as_rows(narrow))
    return (
        gemm(narrow, b.mT, tf32=ctx.tf32) if for_a else None,
        # For a linear layer's weight.T, this has the weight's own strides.
        gemm(right.mT, left, tf32=ctx.tf32).mT if for_b else None,
        None,
        (of_out if b.dim() == 3 else as_rows(of_out)).sum(-2, dtype=torch.float32) if for_bias else None,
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
) -> Tensor:
    """`activation(a @ b + bias) * (a @ up + up_bias) + residual`. A linear layer is `gemm(x, weight.T)`."""
    factors = {"a": a, "b": b, "up": up, "a_scale": a_scale, "b_scale": b_scale, "up_scale": up_scale}
    require_plain("gemm", **factors, bias=bias, up_bias=up_bias, residual=residual, group_sizes=group_sizes)
    if out_dtype is None:
        if a.dtype.itemsize == 1:
            raise Error(f"gemm: out_dtype is missing, but it is needed where a is {a.dtype}.")
        out_dtype = a.dtype
    scales = (
        scale.view(1) if scale is not None and scale.dim() == 0 else scale for scale in (a_scale, b_scale, up_scale)
    )
    out: Tensor = _gemm(
        a, b, out_dtype, bias, residual, up, up_bias, *scales, group_sizes, activation, scaling, tf32, fast_sums
    )
    return out
