"""The operators' inputs and outputs."""

import torch
from torch import Tensor, empty_like


def with_mergeable_rows(tensor: Tensor) -> Tensor:
    """A copy only if its leading dimensions can't be viewed as one."""
    if tensor.ndim <= 2 or tensor.is_contiguous():
        return tensor
    return tensor.flatten(0, -2).view(tensor.shape)


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor.reshape(1, -1)


def dense_like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def result_for(x: Tensor) -> Tensor:
    """`dense_like` at less cost to the host. Not for tracing, where the sizes may be unknown."""
    return empty_like(x) if x.is_contiguous() else dense_like(x)


def is_absent_or(tensor: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    return tensor is None or (tensor.shape == shape and tensor.dtype == dtype)
