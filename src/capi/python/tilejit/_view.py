"""Other libraries' arrays as the C interface takes them."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ._library import Error

# PyTorch, NumPy, CuPy and JAX agree on these names.
_DTYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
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

_host_device: str | None = None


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


@contextlib.contextmanager
def simulate(device: str = "sim:sm_90a") -> Iterator[None]:
    """Meanwhile, in all threads, tensors and NumPy arrays in host memory launch on this simulator or "interpreter"."""
    global _host_device
    previous, _host_device = _host_device, device
    try:
        yield
    finally:
        _host_device = previous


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


def _device_for_host(place: str) -> str:
    if _host_device is None or place != "cpu":
        raise UnfitError(f"is on {place}; move it to a GPU.")
    return _host_device


def _view_of_torch(tensor: Any) -> View:
    device = f"cuda:{tensor.get_device()}" if tensor.is_cuda else _device_for_host(str(tensor.device))
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested or tensor.is_neg():
        raise UnfitError("is sparse, nested or lazily negated; make it a plain tensor.")
    return View(tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), device)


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


def view_of(value: object) -> View | None:
    """None for what is no array."""
    if isinstance(value, View):
        return value
    if is_torch_tensor(value):
        return _view_of_torch(value)
    if interface := getattr(value, "__cuda_array_interface__", None):
        return _view_of_interface(value, interface, None)
    if interface := getattr(value, "__array_interface__", None):
        return _view_of_interface(value, interface, _device_for_host("cpu"))
    return None


def stream_of(arguments: Sequence[Any]) -> int:
    """PyTorch's current stream, or the one that the arrays say their data is on. Else the null stream."""
    streams = set()
    if (tensor := next(filter(is_torch_tensor, arguments), None)) is not None and tensor.is_cuda:
        streams.add(sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.get_device()))  # builds no Stream
    for array in arguments:
        if not is_torch_tensor(array) and (stream := getattr(array, "__cuda_array_interface__", {}).get("stream")):
            streams.add(0 if stream == _LEGACY_STREAM else stream)
    if len(streams) > 1:
        raise Error("the arguments are in use on different streams. Make one wait for the others, and pass stream=.")
    return int(streams.pop()) if streams else 0
