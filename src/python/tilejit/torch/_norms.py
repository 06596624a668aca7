"""RMSNorm and LayerNorm, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._autocast import autocast, is_autocast_on
from ._dispatch import is_unobserved, require_plain
from ._tensors import dense_like, result_for, with_mergeable_rows

Gradients = tuple[Tensor | None, ...]

_RMS_NORM = PositionalOperation("rms_norm", ["x", "out", "weight", "eps", "rstd", "addend", "sum"])
_LAYER_NORM = PositionalOperation("layer_norm", ["x", "out", "weight", "bias", "eps", "mean", "rstd"])
_GRADIENTS = ["x", "rstd", "out_gradient", "x_gradient", "weight", "weight_gradient"]
_RMS_NORM_BACKWARD = PositionalOperation("rms_norm_backward", _GRADIENTS)
_LAYER_NORM_BACKWARD = PositionalOperation("layer_norm_backward", [*_GRADIENTS, "mean", "bias_gradient"])


def _per_row(x: Tensor, wanted: bool) -> Tensor:
    """An operator can't return None, so what isn't wanted is empty."""
    return x.new_empty(x.shape[:-1] if wanted else 0, dtype=torch.float32)


def _per_column(x: Tensor, weight: Tensor | None, wanted: bool) -> Tensor:
    """A bias without a weight may be f32."""
    return x.new_empty(x.shape[-1:] if wanted else 0, dtype=torch.float32 if weight is None else weight.dtype)


def _if(wanted: bool, tensor: Tensor) -> Tensor | None:
    return tensor if wanted else None


# The last argument asks for the statistics that the gradients need.
@torch.library.custom_op("tilejit::rms_norm", mutates_args=())
def _rms_norm(x: Tensor, weight: Tensor | None, eps: float, saves: bool = True) -> tuple[Tensor, Tensor]:
    out, rstd = dense_like(x), _per_row(x, saves)
    _RMS_NORM(x, out, weight, eps, _if(saves, rstd))
    return out, rstd


@torch.library.custom_op("tilejit::add_rms_norm", mutates_args=())
def _add_rms_norm(
    x: Tensor, addend: Tensor, weight: Tensor | None, eps: float, saves: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    out, total, rstd = dense_like(x), dense_like(x), _per_row(x, saves)
    _RMS_NORM(x, out, weight, eps, _if(saves, rstd), with_mergeable_rows(addend), total)
    return out, total, rstd


@torch.library.custom_op("tilejit::layer_norm", mutates_args=())
def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, saves: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    out, mean, rstd = dense_like(x), _per_row(x, saves), _per_row(x, saves)
    _LAYER_NORM(x, out, weight, bias, eps, _if(saves, mean), _if(saves, rstd))
    return out, mean, rstd


@torch.library.custom_op("tilejit::rms_norm_backward", mutates_args=())
def _rms_norm_backward(
    x: Tensor, rstd: Tensor, out_gradient: Tensor, weight: Tensor | None, for_weight: bool
) -> tuple[Tensor, Tensor]:
    of_x, of_weight = dense_like(x), _per_column(x, weight, for_weight)
    rows = x, rstd.contiguous(), with_mergeable_rows(out_gradient), of_x
    _RMS_NORM_BACKWARD(*rows, weight, _if(for_weight, of_weight))
    return of_x, of_weight


@torch.library.custom_op("tilejit::layer_norm_backward", mutates_args=())
def _layer_norm_backward(
    x: Tensor, mean: Tensor, rstd: Tensor, out_gradient: Tensor, weight: Tensor | None, for_weight: bool, for_bias: bool
) -> tuple[Tensor, Tensor, Tensor]:
    of_x, of_weight, of_bias = dense_like(x), _per_column(x, weight, for_weight), _per_column(x, weight, for_bias)
    rows = x, rstd.contiguous(), with_mergeable_rows(out_gradient), of_x
    _LAYER_NORM_BACKWARD(*rows, weight, _if(for_weight, of_weight), mean.contiguous(), _if(for_bias, of_bias))
    return of_x, of_weight, of_bias


_rms_norm.register_fake(lambda x, _weight, _eps, saves=True: (dense_like(x), _per_row(x, saves)))
_add_rms_norm.register_fake(
    lambda x, _addend, _weight, _eps, saves=True: (dense_like(x), dense_like(x), _per_row(x, saves))
)
_layer_norm.register_fake(
    lambda x, _weight, _bias, _eps, saves=True: (dense_like(x), _per_row(x, saves), _per_row(x, saves))
)
_rms_norm_backward.register_fake(lambda x, *rest: (dense_like(x), _per_column(x, *rest[-2:])))
_layer_norm_backward.register_fake(
    lambda x, *rest: (dense_like(x), _per_column(x, *rest[-3:-1]), _per_column(x, rest[-3], rest[-1]))
)


def _for_each_input(ctx: Any, *of_tensors: Tensor | None) -> Gradients:
    return of_tensors + (None,) * (len(ctx.needs_input_grad) - len(of_tensors))


def _rms_gradients(ctx: Any, of_out: Tensor, for_weight: bool) -> tuple[Tensor, Tensor | None]:
    x, rstd, weight = ctx.saved_tensors
    if rstd.shape != x.shape[:-1]:  # The graph was traced without gradients.
        _, rstd = _rms_norm(x, None, ctx.eps)
    of_x, of_weight = _rms_norm_backward(x, rstd, of_out.contiguous(), weight, for_weight)
    return of_x, _if(for_weight, of_weight)


class RMSNorm(torch.autograd.Function):
    """`RMSNorm.apply(x, weight, eps)` gives `(out, rstd)`."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor | None, eps: float) -> Any:
        require_plain("rms_norm", x=x, weight=weight)
        return _rms_norm(x, weight, eps)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        (x, weight, ctx.eps, *_), (_, rstd) = inputs, output
        ctx.save_for_backward(x, rstd, weight)
        ctx.mark_non_differentiable(rstd)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        return _for_each_input(ctx, *_rms_gradients(ctx, gradients[0], ctx.needs_input_grad[1]))


class LayerNorm(torch.autograd.Function):
    """`LayerNorm.apply(x, weight, bias, eps)` gives `(out, mean, rstd)`."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
        require_plain("layer_norm", x=x, weight=weight, bias=bias)
        return _layer_norm(x, weight, bias, eps)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        (x, weight, _, ctx.eps, *_), (_, mean, rstd) = inputs, output
        ctx.save_for_backward(x, mean, rstd, weight)
        ctx.mark_non_differentiable(mean, rstd)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        x, mean, rstd, weight = ctx.saved_tensors
        if rstd.shape != x.shape[:-1]:
            _, mean, rstd = _layer_norm(x, None, None, ctx.eps)
        _, for_weight, for_bias, *_ = ctx.needs_input_grad
        of_out = gradients[0].contiguous()
        of_x, of_weight, of_bias = _layer_norm_backward(x, mean, rstd, of_out, weight, for_weight, for_bias)
        return _for_each_input(ctx, of_x, _if(for_weight, of_weight), _if(for_bias, of_bias))


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    (_, _, weight, ctx.eps, *_), (_, total, rstd) = inputs, output
    ctx.save_for_backward(total, rstd, weight)
    ctx.mark_non_differentiable(rstd)


def _add_rms_gradients(ctx: Any, of_out: Tensor, of_sum: Tensor, _of_rstd: Tensor) -> Gradients:
    through_norm, of_weight = _rms_gradients(ctx, of_out, ctx.needs_input_grad[2])
    of_x = through_norm + of_sum
    return _for_each_input(ctx, of_x, of_x, of_weight)


_rms_norm.register_autograd(RMSNorm.backward, setup_context=RMSNorm.setup_context)
_layer_norm.register_autograd(LayerNorm.backward, setup_context=LayerNorm.setup_context)
_add_rms_norm.register_autograd(_add_rms_gradients, setup_context=_save_sum)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight`, along the last dimension."""
    if is_unobserved(x, weight):
        out = result_for(x)
        _RMS_NORM(x, out, weight, float(eps))
    else:
        require_plain("rms_norm", x=x, weight=weight)
        out, _ = _rms_norm(x, weight, eps, torch.is_grad_enabled())
    return out


def add_rms_norm(x: Tensor, addend: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + addend)` and that sum, in one pass."""
    if is_unobserved(x, addend, weight):
        out = result_for(x)
        total = torch.empty_like(out)
        _RMS_NORM(x, out, weight, float(eps), None, with_mergeable_rows(addend), total)
    else:
        require_plain("rms_norm", x=x, addend=addend, weight=weight)
        out, total, _ = _add_rms_norm(x, addend, weight, eps, torch.is_grad_enabled())
    return out, total


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last dimension."""
    if is_autocast_on():
        x, weight, bias = autocast(x, weight, bias, to=torch.float32)
    if is_unobserved(x, weight, bias):
        out = result_for(x)
        _LAYER_NORM(x, out, weight, bias, float(eps))
    else:
        require_plain("layer_norm", x=x, weight=weight, bias=bias)
        out, _, _ = _layer_norm(x, weight, bias, eps, torch.is_grad_enabled())
    return out
