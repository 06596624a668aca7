from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._autocast import autocast, is_autocast_on
from ._dispatch import is_unobserved, require_plain
from ._tensors import dense_like, result_for, with_mergeable_rows

_SOFTMAX = PositionalOperation("softmax", ["x", "out"])


def _launch(x: Tensor) -> Tensor:
    out = result_for(x)
    _SOFTMAX(with_mergeable_rows(x), out)
    return out


_operator = torch.library.custom_op("tilejit::softmax", _launch, mutates_args=())
_operator.register_fake(dense_like)


def _gradient(ctx: Any, of_out: Tensor) -> Tensor:
    (out,) = ctx.saved_tensors
    return torch._softmax_backward_data(of_out, out, -1, out.dtype)


_operator.register_autograd(_gradient, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output))


def softmax(x: Tensor) -> Tensor:
    """Along the last dimension. A row of nothing but -inf gives zeros."""
    if is_autocast_on():
        (x,) = autocast(x, to=torch.float32)
    if is_unobserved(x):
        return _launch(x)
    require_plain("softmax", x=x)
    out: Tensor = _operator(x)
    return out
