import os
from collections.abc import Callable, Sequence
from typing import Self

class Error(RuntimeError):
    """Every failure that tilejit reports."""

class BoundLaunch:
    def __call__(self) -> None: ...
    def __copy__(self) -> Self: ...

class Function:
    """A registered kernel, as in `Function("softmax", dtype="bf16", N=4096)`. Other parameters take their defaults."""

    def __init__(self, kernel: str, /, **parameters: object) -> None: ...
    def __call__(self, *arguments: object, stream: int | None = None, workspace: object = None) -> None:
        """Launches without waiting; by default on the current stream of the arrays' framework."""

    def bind(self, *arguments: object, stream: int | None = None, workspace: object = None) -> BoundLaunch:
        """Converts the arguments and picks the stream once, for a launch that is repeated."""

    def workspace_bytes(self, *arguments: object, stream: int | None = None) -> int: ...
    def source(self, target: str) -> str:
        """The CUDA source for a target such as "sm_90a"."""

    def __copy__(self) -> Self: ...

class Trial:
    @property
    def name(self) -> str: ...
    @property
    def rejection(self) -> str:
        """Why it doesn't fit or is wrong; empty if it passed."""

    @property
    def microseconds(self) -> float: ...

class TuneResult:
    @property
    def winner(self) -> int: ...
    @property
    def trials(self) -> list[Trial]:
        """Empty if the winner was already stored."""

class Operation:
    """A ready operation, or a plugin's with its own epilogue or rules. Its keywords are C++'s arguments and options."""

    def __init__(self, name: str) -> None: ...
    def __call__(self, *, stream: int | None = None, workspace: object = None, **values: object) -> None: ...
    def bind(self, *, stream: int | None = None, workspace: object = None, **values: object) -> BoundLaunch: ...
    def workspace_bytes(self, *, stream: int | None = None, **values: object) -> int: ...
    def output_shape(self, **values: object) -> list[int]:
        """For an operation that decides it, as `pack_weights` does."""

    def tune(self, *, stream: int | None = None, again: bool = False, **values: object) -> TuneResult:
        """Times its tunings for such a call, and stores the winner for later ones. Writes to no argument."""

    def __copy__(self) -> Self: ...

class PositionalOperation:
    def __init__(self, name: str, names: Sequence[str], /) -> None: ...
    def __call__(self, *values: object) -> None: ...

class Bundle:
    """Compiled kernels from `tilejit warm --bundle`, which need neither their plugins nor NVRTC, but a GPU."""

    def __init__(self, path: str | os.PathLike[str]) -> None: ...
    def function(self, kernel: str, /, **parameters: object) -> Function: ...
    def operation(self, name: str) -> Operation: ...
    def __copy__(self) -> Self: ...

def are_plain(tensors: tuple[object, ...], types: tuple[type, ...], is_grad_enabled: Callable[[], bool], /) -> bool:
    """Whether each is None, or of one of just these types, with memory that holds its values and no gradient to get."""

def load_plugin(path: str | os.PathLike[str], /) -> None: ...
def exchange_host_device(name: str | None) -> str | None: ...
def wait_for_background() -> None:
    """Waits for the code that calls with `background=True` have asked for."""
