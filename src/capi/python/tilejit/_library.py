"""<tilejit/tilejit.h> in ctypes."""

import contextlib
import ctypes
import functools
import importlib.util
import os
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

INTEGER, UNSIGNED, REAL, BOOLEAN, TEXT, TENSOR = range(6)
WORKSPACE_TOO_SMALL = 3


class Error(RuntimeError):
    """Every failure that tilejit reports."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("rank", c_int32),
        ("read_only", c_int32),
    )


class Payload(ctypes.Union):
    _fields_ = (
        ("integer", c_int64),
        ("unsigned_integer", c_uint64),
        ("real", c_double),
        ("text", c_char_p),
        ("tensor", POINTER(Tensor)),
    )


class Value(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("payload", Payload))


Call = tuple[c_void_p, ctypes.Array[Value], int, int]  # a function, its arguments, their count and a stream

_CREATE = [c_char_p, POINTER(c_char_p), POINTER(Value), c_size_t, POINTER(c_void_p)]
_LAUNCH = [c_void_p, POINTER(Value), c_size_t, c_void_p]
_ARGUMENT_TYPES: dict[str, list[Any]] = {
    "load_plugin": [c_char_p],
    "function_create": _CREATE,
    "function_destroy": [c_void_p],
    "function_launch": _LAUNCH,
    "function_workspace_bytes": [*_LAUNCH, POINTER(c_size_t)],
    "function_launch_with_workspace": [*_LAUNCH, c_void_p, c_size_t],
    "function_argument_is_written": [c_void_p, c_size_t, POINTER(c_int32)],
    "function_argument_name": [c_void_p, c_size_t, POINTER(c_char_p)],
    "function_source": [c_void_p, c_char_p, POINTER(c_char_p)],
    "bundle_open": [c_char_p, POINTER(c_void_p)],
    "bundle_function_create": [c_void_p, *_CREATE],
    "bundle_close": [c_void_p],
}


def prefix() -> Path:
    """Where pip has put the libraries, headers and CMake package. Build plugins with it in CMAKE_PREFIX_PATH."""
    return Path(__file__).parent / "prefix"


def wheel_nvrtcs() -> list[Path]:
    """NVRTC from NVIDIA's wheels, which aren't on the loader's path, unless the user has chosen one. Oldest first."""
    spec = None if os.environ.get("TILEJIT_NVRTC") else importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    paths = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.1[23]")]
    return sorted(paths, key=lambda path: path.name)


@functools.cache
def library() -> ctypes.CDLL:
    """The ready kernels' library, through which the loader also finds the functions of libtilejit."""
    path = os.environ.get("TILEJIT_LIBRARY") or str(prefix() / "lib/libtilejit_kernels.so.0")
    try:
        loaded = ctypes.CDLL(path)
        for name, types in _ARGUMENT_TYPES.items():
            getattr(loaded, f"tilejit_{name}").argtypes = types
    except (OSError, AttributeError) as error:
        raise Error(
            f"can't load tilejit: {error}. Install it with pip, or set TILEJIT_LIBRARY to libtilejit_kernels.so."
        ) from error
    loaded.tilejit_last_error.restype = c_char_p
    loaded.tilejit_function_destroy.restype = loaded.tilejit_bundle_close.restype = None
    if hasattr(loaded, "tilejit_register_kernels") and loaded.tilejit_load_plugin(os.fsencode(path)) != 0:
        raise Error(loaded.tilejit_last_error().decode(errors="replace"))
    for nvrtc in wheel_nvrtcs():
        with contextlib.suppress(OSError):  # The first compile says what is missing.
            ctypes.CDLL(str(nvrtc))  # The loader finds a library that is already open.
    return loaded


def check(status: int) -> None:
    if status != 0:
        raise Error(library().tilejit_last_error().decode(errors="replace"))


def workspace_bytes(call: Call) -> int:
    size = c_size_t()
    check(library().tilejit_function_workspace_bytes(*call, ctypes.byref(size)))
    return size.value


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Registers the kernels of a shared library. A bare name means the file here if there is one."""
    file = Path(path)
    check(library().tilejit_load_plugin(os.fsencode(file.absolute() if file.exists() else path)))
