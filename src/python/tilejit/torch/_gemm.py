"""GEMMs."""

import math
from typing import Any

import torch
from torch import Tensor

from .._native import Error, PositionalOperation
from ._activation import activate
from ._autocast import autocast, is_autocast_on
from ._dispatch import is_unobserved, needs_gradient, require_plain
from ._tensors import as_rows, is_absent_or, with_mergeable_rows

_TENSORS = "a b out bias residual up up_bias a_scale b_scale up_scale group_sizes"
_OPTIONS = "activation scaling tf32 fast_sums constant_weights batch_invariant dynamic_m dynamic_k match_strides"
_GEMM = PositionalOperation("gemm", f"{_TENSORS} {_OPTIONS}".split())
_GROUPED_BACKWARD = PositionalOperation("grouped_gemm_backward", ["a", "out_gradient", "group_sizes", "b_gradient"])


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
    sums_rows: bool = False,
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
    dynamic_k = sums_rows and a.shape[-1].bit_count() != 1
    _GEMM(a, b, out, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes, activation, scaling, tf32,
          fast_sums, constant_weights, batch_invariant, dynamic_m, dynamic_k, True)  # fmt: skip
    return out


_gemm = torch.library.custom_op("tilejit::gemm", _launch, mutates_args=())


@torch.library.custom_op("tilejit::grouped_gemm_backward", mutates_args=())
def _grouped_backward(a: Tensor, out_gradient: Tensor, group_sizes: Tensor) -> Tensor:
    of_b = _empty_matrices(a, out_gradient, group_sizes)
    _GROUPED_BACKWARD(a, out_gradient, group_sizes, of_b)
    return of_b


def _empty_matrices(a: Tensor, out_gradient: Tensor, group_sizes: Tensor) -> Tensor:
    return a.new_empty(group_sizes.shape[0], a.shape[1], out_gradient.shape[1])


def _within_groups(rows: Tensor, group_sizes: Tensor | None) -> Tensor:
    """With zeros after the last group."""
    if group_sizes is None:
        return rows
    return rows.where(torch.arange(rows.shape[0], device=rows.device)[:, None] < group_sizes.clamp(min=0).sum(), 0)


def _matrix_product(left: Tensor, right: Tensor, tf32: bool, launch: Any = _gemm) -> Tensor:
    """`left.mT @ right`, with one binary for most numbers of rows."""
    product: Tensor = launch(left.mT, right, left.dtype, *[None] * 8, "none", "none", tf32, False, False, False, True)
    return product


@torch.library.custom_op("tilejit::gemm_backward", mutates_args=())
def _over_all_rows(left: Tensor, right: Tensor, tf32: bool) -> Tensor:
    """An operator, since a DTensor that is sharded by position can't be viewed as rows."""
    return _matrix_product(as_rows(left), as_rows(right), tf32, _launch)


def _save_rows(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *rows, ctx.tf32 = inputs
    ctx.save_for_backward(*rows)


def _second_gradients(ctx: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
    left, right = ctx.saved_tensors
    return gemm(right, of_out.T, tf32=ctx.tf32), gemm(left, of_out, tf32=ctx.tf32), None


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, _, _, up, _, _, _, _, group_sizes, activation, scaling, ctx.tf32, *_ = inputs
    ctx.is_linear = a.dtype.itemsize > 1 and up is None and activation == scaling == "none"
    ctx.dtype, ctx.is_batched, ctx.is_transposed = a.dtype, b.dim() == 3, b.stride(-1) != 1
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, group_sizes)


def _gradients(ctx: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
    if not ctx.is_linear:
        raise Error(
            "gemm has no gradient with scales or 8-bit operands, nor if an activation was traced without gradients."
        )
    a, b, sizes = ctx.saved_tensors
    for_a, for_b, _, for_bias, for_residual, *others = ctx.needs_input_grad
    narrow, of_b, of_bias = of_out.to(ctx.dtype).contiguous(), None, None
    if for_b:
        # It gets the strides that b has, such as those of a linear layer's weight.T.
        left, right = (narrow, a) if ctx.is_transposed else (a, narrow)
        over_rows = _matrix_product if ctx.is_batched else _over_all_rows
        of_b = over_rows(left, right, ctx.tf32) if sizes is None else _grouped_backward(left, right, sizes)
        of_b = of_b.mT if ctx.is_transposed else of_b
    if for_bias and sizes is not None:
        of_bias = _grouped_backward(narrow.new_ones(narrow.shape[0], 8), narrow, sizes)[:, 0]
    elif for_bias:
        rows_of_out = of_out if of_out.ndim > 1 else of_out[None]
        of_bias = rows_of_out.sum(-2 if ctx.is_batched else tuple(range(rows_of_out.ndim - 1)), dtype=torch.float32)
    of_a = _gemm(narrow, b.mT, ctx.dtype, *[None] * 7, sizes, "none", "none", ctx.tf32, False) if for_a else None
    return of_a, of_b, None, of_bias, _within_groups(of_out, sizes) if for_residual else None, *(None for _ in others)


_gemm.register_fake(_result)
_gemm.register_autograd(_gradients, setup_context=_save_factors)
_over_all_rows.register_fake(lambda left, right, _: left.new_empty(left.shape[-1], right.shape[-1]))
_over_all_rows.register_autograd(_second_gradients, setup_context=_save_rows)
_grouped_backward.register_fake(_empty_matrices)


def _broadcast(a: Tensor, b: Tensor, **options: Any) -> Tensor:
    """The ranks of torch.matmul that the operation lacks, as one batch."""
    vectors = [dim for dim, operand in ((-2, a), (-1, b)) if operand.ndim == 1]
    a = a.unsqueeze(0) if a.ndim == 1 else a
    for dim in reversed(vectors):
        if options["residual"] is not None:
            options["residual"] = options["residual"].unsqueeze(dim)
    if b.ndim == 1:
        b, options["up"] = b.unsqueeze(1), None if options["up"] is None else options["up"].unsqueeze(1)
    if b.ndim == 2:
        out = gemm(a, b, **options)
    else:
        try:
            batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except RuntimeError as error:
            raise Error(f"gemm: the batches of a {list(a.shape)} and b {list(b.shape)} can't be broadcast.") from error

        def stacked(tensor: Tensor | None, rank: int) -> Any:
            return None if tensor is None else tensor.expand(*batch, *tensor.shape[-rank:]).flatten(0, -rank - 1)

        ranks = {"residual": 2, "up": 2, "bias": 1, "up_bias": 1}
        options |= {name: stacked(options[name], rank) for name, rank in ranks.items()}
        out = gemm(stacked(a, 2), stacked(b, 2), **options).unflatten(0, batch)
    return out.squeeze(vectors)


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
    if is_autocast_on() and scaling == "none":
        a, b, up, bias, up_bias = autocast(a, b, up, bias, up_bias)
        if residual is not None and out_dtype is None and residual.is_floating_point():
            out_dtype = torch.promote_types(a.dtype, residual.dtype)  # as their sum would have
            residual = residual.to(out_dtype)
    launch: Any = _launch
    if not is_unobserved(a, b, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes):
        factors = {"a": a, "b": b, "up": up, "a_scale": a_scale, "b_scale": b_scale, "up_scale": up_scale}
        require_plain("gemm", **factors, bias=bias, up_bias=up_bias, residual=residual, group_sizes=group_sizes)
        launch = _gemm
    is_one_batch = b.ndim == 2 or (a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0])
    if not is_one_batch and group_sizes is None and a.ndim and b.ndim:
        return _broadcast(a, b, bias=bias, activation=activation, residual=residual, up=up, up_bias=up_bias,
                          scaling=scaling, a_scale=a_scale, b_scale=b_scale, up_scale=up_scale, out_dtype=out_dtype,
                          tf32=tf32, fast_sums=fast_sums, constant_weights=constant_weights,
                          batch_invariant=batch_invariant)  # fmt: skip
    if out_dtype is None:
        out_dtype = a.dtype
        if out_dtype.itemsize == 1:
            raise Error(f"gemm: out_dtype is missing, but it is needed where a is {a.dtype}.")
    if scaling == "tensor":
        a_scale, b_scale, up_scale = _as_vector(a_scale), _as_vector(b_scale), _as_vector(up_scale)
    # Arguments that don't fit go on to the operation, which names the fault.
    if (
        launch is _gemm
        and needs_gradient(a, b, bias, residual, up, up_bias)
        and (activation != "none" and up_bias is None if up is None else is_absent_or(up, b.shape, b.dtype))
        and (scaling == "none" and a_scale is None and b_scale is None and up_scale is None)
        and min(a.dtype.itemsize, out_dtype.itemsize) > 1
        and is_absent_or(residual, (*a.shape[:-1], *b.shape[-1:]), out_dtype)
    ):
        # The gradient needs the products, so they are stored rather than made twice.
        shared: dict[str, Any] = {
            "group_sizes": group_sizes,
            "out_dtype": out_dtype,
            "tf32": tf32,
            "batch_invariant": batch_invariant,
        }
        gated: Tensor = activate(
            gemm(a, b, bias=bias, **shared), None if up is None else gemm(a, up, bias=up_bias, **shared), activation
        )
        return gated if residual is None else gated + _within_groups(residual, group_sizes)
    out: Tensor = launch(a, b, out_dtype, bias, residual, up, up_bias, a_scale, b_scale, up_scale, group_sizes,
                         activation, scaling, tf32, fast_sums, constant_weights, batch_invariant)  # fmt: skip
    return out
