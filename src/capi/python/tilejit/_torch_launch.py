"""What a launch on PyTorch's tensors owes to its autograd and its allocator."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from . import _library as c


@functools.cache
def _overwritten() -> Any:
    """Stands for a launch in a tensor's history, which would otherwise give the gradient of its old value."""

    def forward(context: Any, tensor: Any, argument: str) -> Any:
        context.mark_dirty(tensor)
        context.argument = argument
        return tensor

    def backward(context: Any, _gradient: Any) -> None:
        raise RuntimeError(
            f"{context.argument} has been modified by an inplace operation that has no gradient. "
            "Launch it in a torch.autograd.Function."
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Overwritten", (sys.modules["torch"].autograd.Function,), methods)


class TorchLaunch:
    """`lender` is one of the tensors if the stream is PyTorch's own: its allocator knows of no capture on any other."""

    def __init__(
        self, kernel: str, call: c.Call, arguments: Sequence[object], outputs: Mapping[str, Any], lender: Any
    ) -> None:
        self._kernel, self._call, self._names, self._outputs = kernel, call, tuple(outputs), tuple(outputs.values())
        self._arguments = arguments  # which must stay alive
        self._torch = sys.modules["torch"]
        self._increment_versions = self._torch.autograd.graph.increment_version
        self._workspace_bytes = 0
        if lender is not None and lender.is_cuda:
            self._device = lender.get_device()
            self._launch = functools.partial(c.library().tilejit_function_launch_with_workspace, *call, None, 0)
        else:
            self._launch = functools.partial(c.library().tilejit_function_launch, *call)

    def run(self) -> None:
        for output in self._outputs:
            if output.requires_grad:
                self._end_histories()
                break
        while status := self._launch_in_borrowed_memory() if self._workspace_bytes else self._launch():
            if status != c.WORKSPACE_TOO_SMALL:
                c.check(status)
            self._workspace_bytes = c.workspace_bytes(self._call)
        self._increment_versions(self._outputs)

    def _end_histories(self) -> None:
        """Comes before the launch, so that a view which PyTorch won't have written in place is refused unchanged."""
        for name, output in zip(self._names, self._outputs, strict=True):
            owner = output if output._base is None else output._base
            if not owner.is_leaf and self._torch.is_grad_enabled():
                _overwritten().apply(output, f"{self._kernel}: argument {name}")

    def _launch_in_borrowed_memory(self) -> int:
        """PyTorch's cache may hold all of the GPU's memory, and leave none for tilejit's pool."""
        size, cuda = self._workspace_bytes, self._torch.cuda
        memory = cuda.caching_allocator_alloc(size, self._device, self._call[-1])
        status: int = c.library().tilejit_function_launch_with_workspace(*self._call, memory, size)
        cuda.caching_allocator_delete(memory)
        return status
