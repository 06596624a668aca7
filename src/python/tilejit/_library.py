"""What concerns the whole process: the package's files, plugins and the device for host memory."""

import contextlib
import ctypes
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from . import _native


def prefix() -> Path:
    """Where pip has put the libraries, headers and CMake package. Build plugins with it in CMAKE_PREFIX_PATH."""
    return Path(__file__).parent / "prefix"


def wheel_nvrtcs() -> list[Path]:
    """NVRTC from NVIDIA's wheels, which aren't on the loader's path, unless the user has chosen one. Oldest first."""
    spec = None if os.environ.get("TILEJIT_NVRTC") else importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    paths = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.1[23]")]
    return sorted(paths, key=lambda path: path.name)


def open_wheel_nvrtcs() -> None:
    """The loader finds a library that is already open."""
    for nvrtc in wheel_nvrtcs():
        with contextlib.suppress(OSError):  # The first compile says what is missing.
            ctypes.CDLL(str(nvrtc))


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Registers the kernels of a shared library. A bare name means the file here if there is one."""
    file = Path(path)
    _native.load_plugin(file.absolute() if file.exists() else path)


@contextlib.contextmanager
def simulate(device: str = "sim:sm_90a") -> Iterator[None]:
    """Meanwhile, in all threads, tensors and NumPy arrays in host memory launch on this simulator or "interpreter"."""
    previous = _native.exchange_host_device(device)
    try:
        yield
    finally:
        _native.exchange_host_device(previous)
