import torch
from torch import Tensor

from .._native import PositionalOperation
from ._dispatch import is_unobserved, require_plain
from ._tensors import dense_like, rows_and_result

_SOFTMAX = PositionalOperation("softmax", ["x", "out"])


def _launch(x: Tensor) -> Tensor:
    rows, out = rows_and_result(x)
    _SOFTMAX(rows, out)
    return out


_operator = torch.library.custom_op("tilejit::softmax", _launch, mutates_args=())
_operator.register_fake(dense_like)


def softmax(x: Tensor) -> Tensor:
    """Along the last dimension. A row of nothing but -inf gives zeros."""
    if is_unobserved(x):
        return _launch(x)
    require_plain("softmax", x=x)
    out: Tensor = _operator(x)
    return out
