"""What a kernel's module gives the suite `catalogue`.

The suite finds each subclass of `Case` in this package that sets `name`:

    class Scale(Case):
        name = "scale"
        settings = "shape=16384x4096"
        small = "shape=5x64"
        tilings = ({"rows": 1}, {"rows": 4})
        peer_tilings = ({"block_M": 32},)

        def __init__(self, shape: str) -> None:
            self.x = self.normal(*sizes(shape))
            self.bytes_moved = 2 * self.x.nbytes

        def reference(self) -> Tensors:
            return [2 * self.x.float()]

        def ours(self, tiling: Tiling) -> Run:
            y = torch.empty_like(self.x)
            return launching(tilejit.Function("catalogue_scale", N=self.x.shape[1], **tiling), [self.x], [y])

        def peer(self, tiling: Tiling) -> Run:
            kernel = example("scale/example_scale.py").scale(*self.x.shape, **tiling)
            return lambda: [kernel(self.x)]

Each tiling is first compiled and checked in a process of its own. A module imports TileLang only within `peer`, so that
our side runs without it. Peers that are written here are in the folder `peers`.
"""

import abc
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

import tilejit

Tensors = Sequence[Tensor]
Tiling = Mapping[str, Any]

# What is timed: launches on the current stream, and gives the outputs in the reference's order.
#
# - It is captured in a CUDA graph, so it must not wait for the GPU (`.item()`) or use `Function.bind`, which fixes the
#   stream. Allocations and views cost nothing; every other PyTorch call is timed with it.
# - It is repeated, with its outputs overwritten in between. So it keeps its inputs, and clears what it adds to.
Run = Callable[[], Tensors]


class Case(abc.ABC):
    """One set of inputs, which `__init__` makes from the settings. A short kernel gets many sets, to outgrow L2."""

    name: ClassVar[str]
    settings: ClassVar[str]  # as in any suite's CASES; a list of values gives a row for each
    small: ClassVar[str]  # other values for the same keys, which the interpreter runs in seconds with the first tiling
    tilings: ClassVar[Sequence[Tiling]]  # the fastest counts
    peer_tilings: ClassVar[Sequence[Tiling]] = ({},)
    peer_name: ClassVar[str] = "TileLang"  # "TileLang, ours" if it has no example, and the peer is written here
    tolerance: ClassVar[float] = 1e-2  # of `error`, for both sides
    device: ClassVar[str] = "cuda"  # make every tensor here: tests set it to "cpu"

    bytes_moved: int  # the least that must be read and written
    flops: int = 0  # if the tensor cores are the limit

    @abc.abstractmethod
    def reference(self) -> Tensors:
        """By PyTorch, in f32."""

    @abc.abstractmethod
    def ours(self, tiling: Tiling) -> Run:
        """Untimed, so this is the place to allocate, and to pack weights."""

    @abc.abstractmethod
    def peer(self, tiling: Tiling) -> Run:
        """The same for TileLang."""

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        """Override it where several results are right, or where they are so small that zeros would pass."""
        return max(distance(output, want) for output, want in zip(outputs, wanted, strict=True))

    def normal(self, *shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
        return (scale * torch.randn(shape, device=self.device)).to(dtype)

    def empty(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)


def distance(output: Tensor, want: Tensor, floor: float = 1) -> float:
    """The largest |output - want| / (floor + |want|). Equal infinities agree, and a NaN is infinitely far."""
    if output.shape != want.shape:
        raise ValueError(f"an output has the shape {tuple(output.shape)}, and its reference {tuple(want.shape)}")
    output, want = output.float(), want.float()
    worst = torch.where(output == want, 0, (output - want).abs() / (floor + want.abs())).max().item()
    return math.inf if math.isnan(worst) else worst


def launching(function: tilejit.Function, inputs: Sequence[object], outputs: Tensors) -> Run:
    """For a function that takes its inputs and then its outputs."""

    def run() -> Tensors:
        function(*inputs, *outputs)
        return outputs

    return run


checkout: Path | None = None  # of tile-ai/tilelang; the suite sets it


@functools.cache
def example(path: str) -> Any:
    """The module at this path under TileLang's examples/. It can import its neighbours."""
    if checkout is None:
        raise RuntimeError("TileLang's examples need --tilelang CHECKOUT.")
    file = checkout / "examples" / path
    spec = importlib.util.spec_from_file_location(
        f"tilelang_example_{'_'.join(Path(path).with_suffix('').parts)}", file
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    before = set(sys.modules)
    sys.path.insert(0, str(file.parent))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(file.parent))
        # Several folders have a utils.py of their own.
        for name in sys.modules.keys() - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "/").is_relative_to(checkout / "examples"):
                del sys.modules[name]
    return module
