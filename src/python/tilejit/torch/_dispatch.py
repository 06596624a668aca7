"""When a call goes through PyTorch's dispatcher, which costs more than the launch, and what is checked first."""

from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .._native import Error, are_plain

_PLAIN_TYPES = Tensor, Parameter


def is_unobserved(*tensors: Tensor | None) -> bool:
    """Whether nothing traces, profiles, transforms or differentiates a call on these, so that it may launch at once."""
    return not (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    ) and are_plain(tensors, _PLAIN_TYPES, is_grad_enabled)


def needs_gradient(*values: object) -> bool:
    return is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in values)


def require_plain(kernel: str, **arguments: Tensor | None) -> None:
    """Refuses what PyTorch's dispatcher would answer itself, with uninitialised memory or a derivative of zero."""
    given = {name: argument for name, argument in arguments.items() if argument is not None}
    for name, argument in given.items():
        if not isinstance(argument, Tensor):
            raise Error(f"{kernel}: argument {name} is a {type(argument).__name__}; pass a tensor.")
    for name, tensor in given.items():
        if hasattr(tensor, "placements"):  # A DTensor. Its rules take a second to import.
            from . import _sharding  # noqa: F401
        if tensor.is_meta and not all(other.is_meta for other in given.values()):
            raise Error(f"{kernel}: argument {name} is on meta; move it to a GPU.")
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise Error(f"{kernel}: argument {name} has a tangent, but there are no forward-mode derivatives.")
