"""The operators' inputs and outputs."""

import torch
from torch import Tensor


def with_mergeable_rows(tensor: Tensor) -> Tensor:
    """A copy only if its leading dimensions can't be viewed as one."""
    if tensor.ndim <= 2 or tensor.is_contiguous():
        return tensor
    return tensor.flatten(0, -2).view(tensor.shape)


def dense_like(x: Tensor) -> Tensor:
    return torch.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)
