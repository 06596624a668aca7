"""The Hadamard transform in f32, at the width of Llama 3 70B and at that of its padded MLP."""

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, example, launching
from options import sizes


class Hadamard(Case):
    name = "hadamard"
    settings = "shape=4096x8192,4096x32768"
    small = "shape=3x2048"
    tilings = ({},)  # the size decides

    def __init__(self, shape: str) -> None:
        rows, self.size = sizes(shape)
        self.x = self.normal(rows, self.size, dtype=torch.float32)
        self.bytes_moved = 2 * self.x.nbytes

    def reference(self) -> Tensors:
        y = self.x
        for bit in range(self.size.bit_length() - 1):
            low, high = y.reshape(-1, 2, 1 << bit).unbind(1)
            y = torch.stack([low + high, low - high], 1)
        return [y.view_as(self.x)]

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_hadamard", size=self.size, scale=1, dtype="f32", threads=self.size // 32)
        return launching(function, [self.x], [torch.empty_like(self.x)])

    def peer(self, tiling: Tiling) -> Run:
        module = example("hadamard_transform/example_hadamard.py")
        return lambda: [module.hadamard(self.x, self.size, module.T.float32)]
