"""A GEMM's activation and gate as a step of its own, which keeps what its gradient needs."""

from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._tensors import as_rows, dense_like

_FORWARD = PositionalOperation("activate", ["x", "out", "up", "activation"])
_BACKWARD = PositionalOperation(
    "activate_backward", ["x", "out_gradient", "x_gradient", "up", "up_gradient", "activation"]
)


@torch.library.custom_op("tilejit::activate", mutates_args=())
def activate(x: Tensor, up: Tensor | None, activation: str) -> Tensor:
    out = dense_like(x)
    _FORWARD(as_rows(x), as_rows(out), None if up is None else as_rows(up), activation)
    return out


@torch.library.custom_op("tilejit::activate_backward", mutates_args=())
def _backward(x: Tensor, up: Tensor | None, out_gradient: Tensor, activation: str) -> tuple[Tensor, Tensor]:
    of_x, of_up = _empty_gradients(x, up)
    gate = (None, None) if up is None else (as_rows(up), as_rows(of_up))
    _BACKWARD(as_rows(x), as_rows(out_gradient), as_rows(of_x), *gate, activation)
    return of_x, of_up


def _empty_gradients(x: Tensor, up: Tensor | None, *_: object) -> tuple[Tensor, Tensor]:
    return dense_like(x), x.new_empty(0) if up is None else dense_like(x)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, up, ctx.activation = inputs
    ctx.save_for_backward(x, up)


def _gradients(ctx: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
    x, up = ctx.saved_tensors
    of_x, of_up = _backward(x, up, of_out, ctx.activation)
    return of_x, None if up is None else of_up, None


activate.register_fake(lambda x, *_: dense_like(x))
activate.register_autograd(_gradients, setup_context=_save)
_backward.register_fake(_empty_gradients)
