"""What a launch on PyTorch's tensors owes to its autograd and its allocator. Imported at the first such launch."""

from typing import Any

import torch
from torch import Tensor

increment_versions = torch._C._increment_version  # torch.autograd.graph.increment_version, without a Python frame


class _Overwritten(torch.autograd.Function):
    """Stands for a launch in a tensor's history, which would otherwise give the gradient of its old value."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, argument: str) -> Tensor:
        context.mark_dirty(tensor)
        context.argument = argument
        return tensor

    @staticmethod
    def backward(context: Any, *_gradients: Tensor) -> None:
        raise RuntimeError(
            f"{context.argument} has been modified by an inplace operation that has no gradient. "
            "Launch it in a torch.autograd.Function."
        )


def end_history(output: Tensor, argument: str) -> None:
    """Comes before the launch, so that a view which PyTorch won't have written in place is refused unchanged."""
    owner = output if output._base is None else output._base
    if not owner.is_leaf and torch.is_grad_enabled():
        _Overwritten.apply(output, argument)  # type: ignore[no-untyped-call]


class Scratch:
    """Memory for one launch on `stream`, which needn't be the current one. It is aligned to 256 bytes."""

    _is_on_gpu = False

    def __init__(self, beside: Tensor, size: int, stream: int) -> None:
        if beside.is_cuda:
            self.address: int = torch.cuda.caching_allocator_alloc(size, beside.device, stream)
            self._is_on_gpu = True
        else:
            self._memory = torch.empty(size + 256, dtype=torch.uint8, device="cpu")
            self.address = self._memory.data_ptr() + -self._memory.data_ptr() % 256

    def __del__(self) -> None:
        if self._is_on_gpu:
            torch.cuda.caching_allocator_delete(self.address)
