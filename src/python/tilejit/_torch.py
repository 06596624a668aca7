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


def scratch_beside(tensor: Tensor, size: int) -> Tensor:
    """Aligned to 256 bytes, which memory on the CPU needn't be."""
    if tensor.is_cuda:
        return torch.empty(size, dtype=torch.uint8, device=tensor.device)
    memory = torch.empty(size + 256, dtype=torch.uint8, device="cpu")
    return memory[-memory.data_ptr() % 256 :]
