"""Kernels whose shape parameters are fixed."""

import ctypes
import functools
import numbers
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from . import _library as c
from ._torch_launch import TorchLaunch
from ._view import UnfitError, View, dtype_name, is_torch_tensor, stream_of, view_of


def _int64_array(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    try:
        return (ctypes.c_int64 * len(values))(*values)
    except TypeError:
        raise UnfitError(f"has the shape or strides {tuple(values)}, which aren't integers.") from None


def _tensor(view: View) -> c.Tensor:
    device = None if view.device is None else view.device.encode()
    strides = None if view.strides is None else _int64_array(view.strides)
    shape, dtype = _int64_array(view.shape), dtype_name(view.dtype).encode()
    return c.Tensor(device, dtype, view.address, shape, strides, len(shape), view.read_only)


def _number(value: object) -> c.Value | None:
    if isinstance(value, bool):
        return c.Value(c.BOOLEAN, c.Payload(integer=value))
    if isinstance(value, numbers.Integral):
        whole = int(value)
        if not -(2**63) <= whole < 2**64:
            raise UnfitError(f"is {whole}, which doesn't fit in 64 bits.")
        return c.Value(c.INTEGER if whole < 2**63 else c.UNSIGNED, c.Payload(unsigned_integer=whole % 2**64))
    return c.Value(c.REAL, c.Payload(real=float(value))) if isinstance(value, numbers.Real) else None


def _parameter(kernel: str, name: str, value: object) -> c.Value:
    try:
        if (number := _number(value)) is not None:
            return number
        if not isinstance(value, str):
            is_dtype = isinstance(value, type) or (hasattr(value, "itemsize") and not hasattr(value, "dtype"))
            if not is_dtype:
                raise UnfitError(f"is a {type(value).__name__}; pass a number, a string or a dtype.")
            value = dtype_name(value)
        return c.Value(c.TEXT, c.Payload(text=value.encode()))
    except UnfitError as error:
        raise c.Error(f"{kernel}: parameter {name} {error}") from None


def _free_with(handle: ctypes.c_void_p, free: Callable[[int | None], None]) -> None:
    """Not with the handle's owner, whose copies share the handle."""
    weakref.finalize(handle, free, handle.value).atexit = False


def to_argument(value: object) -> c.Value:
    """The result keeps alive whatever it points to, apart from a tensor's data."""
    if not is_torch_tensor(value) and (number := _number(value)) is not None:
        return number
    if (view := view_of(value)) is None:
        raise UnfitError(f"is a {type(value).__name__}; pass a number, an array on a GPU or a tilejit.View.")
    return c.Value(c.TENSOR, c.Payload(tensor=ctypes.pointer(_tensor(view))))


class Function:
    """A registered kernel, as in `Function("softmax", dtype="bf16", N=4096)`. Other parameters take their defaults."""

    def __init__(self, kernel: str, /, **parameters: object) -> None:
        self._create(c.library().tilejit_function_create, kernel, parameters)

    def _create(self, create: Callable[..., int], kernel: str, parameters: Mapping[str, object]) -> Self:
        count = len(parameters)
        names = (ctypes.c_char_p * count)(*(name.encode() for name in parameters))
        values = (c.Value * count)(*(_parameter(kernel, name, value) for name, value in parameters.items()))
        self._kernel, self._handle = kernel, ctypes.c_void_p()
        self._written: list[tuple[int, str]] | None = None
        c.check(create(kernel.encode(), names, values, count, ctypes.byref(self._handle)))
        _free_with(self._handle, c.library().tilejit_function_destroy)
        return self

    def __call__(self, *arguments: object, stream: int | None = None) -> None:
        """Launches without waiting; by default on PyTorch's current stream, or on the one that the arrays name."""
        self.bind(*arguments, stream=stream)()

    def bind(self, *arguments: object, stream: int | None = None) -> Callable[[], None]:
        """Converts the arguments and picks the stream once, for a launch that is repeated."""
        values = (c.Value * len(arguments))()
        for index, argument in enumerate(arguments):
            try:
                values[index] = to_argument(argument)
            except UnfitError as error:
                raise c.Error(f"{self._kernel}: argument {self._argument_name(index)} {error}") from None
        if not isinstance(stream, numbers.Integral | None):
            raise c.Error(
                f"{self._kernel}: stream is a {type(stream).__name__}; "
                "pass its handle, such as PyTorch's stream.cuda_stream or CuPy's stream.ptr."
            )
        call = self._handle, values, len(arguments), stream_of(arguments) if stream is None else int(stream)
        tensor = next(filter(is_torch_tensor, arguments), None)
        if tensor is None:
            # Naming `arguments` here keeps them alive.
            return lambda: c.check(c.library().tilejit_function_launch(self._handle, values, len(arguments), call[-1]))
        written = self._outputs(call)
        outputs = {name: arguments[i] for i, name in written if i < len(arguments) and is_torch_tensor(arguments[i])}
        return TorchLaunch(self._kernel, call, arguments, outputs, tensor if stream is None else None).run

    def _outputs(self, call: c.Call) -> list[tuple[int, str]]:
        """The positions and names of the arguments that a launch writes."""
        if self._written is None:
            c.workspace_bytes(call)  # Checks the count, and settles the parameters that follow the GPU.
            self._written = [(i, self._argument_name(i)) for i in range(len(call[1])) if self._is_written(i)]
        return self._written

    def _is_written(self, index: int) -> bool:
        written = ctypes.c_int32()
        c.check(c.library().tilejit_function_argument_is_written(self._handle, index, ctypes.byref(written)))
        return written.value != 0

    def source(self, target: str) -> str:
        """The CUDA source for a target such as "sm_90a"."""
        text = ctypes.c_char_p()
        c.check(c.library().tilejit_function_source(self._handle, target.encode(), ctypes.byref(text)))
        return (text.value or b"").decode()

    def _argument_name(self, index: int) -> str:
        name = ctypes.c_char_p()
        c.check(c.library().tilejit_function_argument_name(self._handle, index, ctypes.byref(name)))
        return (name.value or b"").decode(errors="replace")


class Bundle:
    """Compiled kernels from `tilejit warm --bundle`, which need neither their plugins nor NVRTC."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = ctypes.c_void_p()
        c.check(c.library().tilejit_bundle_open(os.fsencode(path), ctypes.byref(self._handle)))
        _free_with(self._handle, c.library().tilejit_bundle_close)

    def function(self, kernel: str, /, **parameters: object) -> Function:
        """Launches only the code that is here, on a GPU."""
        create = functools.partial(c.library().tilejit_bundle_function_create, self._handle)
        return Function.__new__(Function)._create(create, kernel, parameters)
