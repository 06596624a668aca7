"""Reads the values that the native module can't: what has no C exchange API, and what that API refuses."""

import dataclasses
import numbers
import sys
from collections.abc import Sequence
from typing import Any

from ._native import Error

# PyTorch, NumPy, CuPy and JAX agree on these names.
_DTYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
    "float4_e2m1fn_x2": "e2m1",
    "bool": "boolean",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
_TYPE_STRINGS = {
    "|b1": "bool",
    "|i1": "int8",
    "|u1": "uint8",
    **{f"<{name[0]}{size}": f"{name}{8 * size}" for name in ("float", "int", "uint") for size in (2, 4, 8)},
}
_LEGACY_STREAM = 1  # what the array interface calls the null stream


@dataclasses.dataclass(frozen=True)
class View:
    """Memory that the caller owns. Strides count elements, and None means dense. No device means the address's GPU."""

    address: int
    dtype: object  # such as "f16", or PyTorch's or NumPy's own
    shape: Sequence[int]
    strides: Sequence[int] | None = None
    device: str | None = None
    read_only: bool = False

    def __post_init__(self) -> None:
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise Error(f"a view of shape {tuple(self.shape)} can't have the strides {tuple(self.strides)}.")


class UnfitError(Exception):
    """What is wrong with a value, as the rest of a sentence. The caller knows the value's name."""


def dtype_name(dtype: object) -> str:
    """tilejit's name for a dtype. One of its own names stays."""
    if isinstance(dtype, str) and dtype in _DTYPES.values():
        return dtype
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")  # numpy.float16 is a class.
    if name not in _DTYPES:
        raise UnfitError(f"has the dtype {dtype}, which tilejit lacks; use one such as f16, bf16, f32 or i32.")
    return _DTYPES[name]


def is_torch_tensor(value: object) -> bool:
    # Another thread may be halfway through importing it.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _view_of_torch(tensor: Any) -> tuple[View, int | None]:
    torch = sys.modules["torch"]
    if not (tensor.is_cuda or tensor.is_cpu):
        raise UnfitError(f"is on {tensor.device}; move it to a GPU.")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnfitError("is sparse, nested or lazily negated; make it a plain tensor.")
    view = View(tensor.data_ptr(), dtype_name(tensor.dtype), tensor.shape, tensor.stride(), str(tensor.device))
    return view, torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


def _view_of_interface(array: Any, interface: dict[str, Any], device: str | None) -> View:
    if interface.get("mask") is not None:
        raise UnfitError("has a mask; fill it in first.")
    # Type strings can't spell bf16 and fp8.
    type_string = interface["typestr"]
    dtype = dtype_name(_TYPE_STRINGS.get(type_string) or getattr(array, "dtype", type_string))
    strides, size = interface.get("strides"), int(type_string[2:])
    if strides is not None:
        if any(stride % size for stride in strides):
            raise UnfitError(f"has strides of {strides} bytes, which aren't whole elements; copy it.")
        strides = [stride // size for stride in strides]
    address, read_only = interface["data"]
    return View(address or 0, dtype, interface["shape"], strides, device, read_only)


def _number(value: object) -> int | float | None:
    if isinstance(value, numbers.Integral):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, getattr(sys.modules.get("numpy"), "bool_", ())):
        return bool(value)
    return float(value) if isinstance(value, numbers.Real) else None


def _cuda_interface(value: object) -> dict[str, Any] | None:
    """Unless DLPack says more: JAX's interface names no stream, and refuses bf16."""
    try:
        interface: dict[str, Any] = value.__cuda_array_interface__  # type: ignore[attr-defined]
    except (AttributeError, RuntimeError):
        return None
    return interface if "stream" in interface or not hasattr(value, "__dlpack__") else None


def argument(value: object) -> int | float | tuple[View, int | None] | None:
    """A number, a view and the stream that it is in use on, or None for an array that is to go through DLPack."""
    if isinstance(value, View):
        return value, None
    if is_torch_tensor(value):
        return _view_of_torch(value)
    if (number := _number(value)) is not None:
        return number
    if interface := _cuda_interface(value):
        stream = interface.get("stream")
        return _view_of_interface(value, interface, None), 0 if stream == _LEGACY_STREAM else stream
    if interface := getattr(value, "__array_interface__", None):
        return _view_of_interface(value, interface, "cpu"), None
    if hasattr(value, "__dlpack__"):
        return None
    raise UnfitError(f"is a {type(value).__name__}; pass a number, an array on a GPU or a tilejit.View.")


def parameter(value: object) -> int | float | str:
    if isinstance(value, str):
        return value
    if (number := _number(value)) is not None:
        return number
    if isinstance(value, type) or (hasattr(value, "itemsize") and not hasattr(value, "dtype")):
        return dtype_name(value)
    raise UnfitError(f"is a {type(value).__name__}; pass a number, a string or a dtype.")


def require_unread(output: object) -> None:
    """JAX keeps what it has once read of an array, since nothing of its own ever writes one."""
    if getattr(output, "_npy_value", None) is not None:
        raise UnfitError("is written, but JAX would go on showing what it has read of it; pass a new array.")
