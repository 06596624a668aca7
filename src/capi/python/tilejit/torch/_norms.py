"""RMSNorm and LayerNorm, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from .._library import Error
from ._launch import as_rows, launch_on_rows, require_plain, rows_like

Gradients = tuple[Tensor | None, ...]

_LARGEST_F32 = torch.finfo(torch.float32).max


def _like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _per_row(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=torch.float32)


def _per_column(x: Tensor, wanted: bool) -> Tensor:
    """An operator can't return None, so what isn't wanted is empty."""
    return x.new_empty(x.shape[-1] if wanted else 0)


def _if(wanted: bool, tensor: Tensor) -> Tensor | None:
    return tensor if wanted else None


def _checked_eps(kernel: str, eps: float) -> float:
    if not 0 <= eps <= _LARGEST_F32:
        raise Error(f"{kernel}: eps is {eps}, but it must be finite and not negative.")
    return eps


@torch.library.custom_op("tilejit::rms_norm", mutates_args=())
def _rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    out, rstd = _like(x), _per_row(x)
    arguments = as_rows(out), weight, rstd.view(-1), _checked_eps("rms_norm", eps)
    launch_on_rows("rms_norm", x, arguments, weight=weight is not None, rstd=True)
    return out, rstd


@torch.library.custom_op("tilejit::add_rms_norm", mutates_args=())
def _add_rms_norm(x: Tensor, addend: Tensor, weight: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    out, total, rstd = _like(x), _like(x), _per_row(x)
    residual = rows_like("rms_norm", "addend", addend, x.shape), as_rows(total)
    arguments = as_rows(out), weight, *residual, rstd.view(-1), _checked_eps("rms_norm", eps)
    launch_on_rows("rms_norm", x, arguments, weight=weight is not None, residual=True, rstd=True)
    return out, total, rstd


@torch.library.custom_op("tilejit::layer_norm", mutates_args=())
def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    out, mean, rstd = _like(x), _per_row(x), _per_row(x)
    arguments = as_rows(out), weight, bias, mean.view(-1), rstd.view(-1), _checked_eps("layer_norm", eps)
    launch_on_rows("layer_norm", x, arguments, weight=weight is not None, bias=bias is not None, mean=True, rstd=True)
    return out, mean, rstd


@torch.library.custom_op("tilejit::rms_norm_backward", mutates_args=())
def _rms_norm_backward(
    x: Tensor, rstd: Tensor, out_gradient: Tensor, weight: Tensor | None, for_weight: bool
) -> tuple[Tensor, Tensor]:
    of_x, of_weight = _like(x), _per_column(x, for_weight)
    of_out = rows_like("rms_norm_backward", "out_gradient", out_gradient, x.shape)
    arguments = rstd.flatten(), of_out, as_rows(of_x), weight, _if(for_weight, of_weight)
    launch_on_rows("rms_norm_backward", x, arguments, weight=weight is not None, weight_gradient=for_weight)
    return of_x, of_weight


@torch.library.custom_op("tilejit::layer_norm_backward", mutates_args=())
def _layer_norm_backward(
    x: Tensor, mean: Tensor, rstd: Tensor, out_gradient: Tensor, weight: Tensor | None, for_weight: bool, for_bias: bool
) -> tuple[Tensor, Tensor, Tensor]:
    of_x, of_weight, of_bias = _like(x), _per_column(x, for_weight), _per_column(x, for_bias)
    of_out = rows_like("layer_norm_backward", "out_gradient", out_gradient, x.shape)
    gradients = _if(for_weight, of_weight), _if(for_bias, of_bias)
    arguments = mean.flatten(), rstd.flatten(), of_out, as_rows(of_x), weight, *gradients
    flags = {"weight": weight is not None, "weight_gradient": for_weight, "bias_gradient": for_bias}
    launch_on_rows("layer_norm_backward", x, arguments, **flags)
    return of_x, of_weight, of_bias


_rms_norm.register_fake(lambda x, *_: (_like(x), _per_row(x)))
_add_rms_norm.register_fake(lambda x, *_: (_like(x), _like(x), _per_row(x)))
_layer_norm.register_fake(lambda x, *_: (_like(x), _per_row(x), _per_row(x)))
_rms_norm_backward.register_fake(lambda x, *rest: (_like(x), _per_column(x, rest[-1])))
_layer_norm_backward.register_fake(lambda x, *rest: (_like(x), _per_column(x, rest[-2]), _per_column(x, rest[-1])))


def _rms_gradients(ctx: Any, of_out: Tensor, for_weight: bool) -> tuple[Tensor, Tensor | None]:
    x, rstd, weight = ctx.saved_tensors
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
        (x, weight, _), (_, rstd) = inputs, output
        ctx.save_for_backward(x, rstd, weight)
        ctx.mark_non_differentiable(rstd)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        return *_rms_gradients(ctx, gradients[0], ctx.needs_input_grad[1]), None


class LayerNorm(torch.autograd.Function):
    """`LayerNorm.apply(x, weight, bias, eps)` gives `(out, mean, rstd)`."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
        require_plain("layer_norm", x=x, weight=weight, bias=bias)
        return _layer_norm(x, weight, bias, eps)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        (x, weight, _, _), (_, mean, rstd) = inputs, output
        ctx.save_for_backward(x, mean, rstd, weight)
        ctx.mark_non_differentiable(mean, rstd)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        x, mean, rstd, weight = ctx.saved_tensors
        _, for_weight, for_bias, _ = ctx.needs_input_grad
        of_out = gradients[0].contiguous()
        of_x, of_weight, of_bias = _layer_norm_backward(x, mean, rstd, of_out, weight, for_weight, for_bias)
        return of_x, _if(for_weight, of_weight), _if(for_bias, of_bias), None


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    (_, _, weight, _), (_, total, rstd) = inputs, output
    ctx.save_for_backward(total, rstd, weight)
    ctx.mark_non_differentiable(rstd)


def _add_rms_gradients(ctx: Any, of_out: Tensor, of_sum: Tensor, _of_rstd: Tensor) -> Gradients:
    through_norm, of_weight = _rms_gradients(ctx, of_out, ctx.needs_input_grad[2])
    of_x = through_norm + of_sum
    return of_x, of_x, of_weight, None


_rms_norm.register_autograd(RMSNorm.backward, setup_context=RMSNorm.setup_context)
_layer_norm.register_autograd(LayerNorm.backward, setup_context=LayerNorm.setup_context)
_add_rms_norm.register_autograd(_add_rms_gradients, setup_context=_save_sum)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight`, along the last dimension."""
    require_plain("rms_norm", x=x, weight=weight)
    out: Tensor = _rms_norm(x, weight, eps)[0]
    return out


def add_rms_norm(x: Tensor, addend: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + addend)` and that sum, in one pass."""
    require_plain("rms_norm", x=x, addend=addend, weight=weight)
    out, total, _ = _add_rms_norm(x, addend, weight, eps)
    return out, total


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last dimension."""
    require_plain("layer_norm", x=x, weight=weight, bias=bias)
    out: Tensor = _layer_norm(x, weight, bias, eps)[0]
    return out
