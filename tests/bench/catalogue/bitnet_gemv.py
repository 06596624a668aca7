"""One token through the gate and up projections of BitNet b1.58 2B. The shape is N x K."""

import functools
from typing import Any

import torch
from torch import Tensor

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, distance, example, launching
from options import sizes


def _packed(codes: Tensor, apart: int) -> Tensor:
    """A byte holds four codes that are this far apart, the first in its low bits."""
    fours = (codes & 3).to(torch.uint8).view(len(codes), -1, 4, apart).mT.flatten(1, 2)
    return (fours[..., 0] | fours[..., 1] << 2 | fours[..., 2] << 4 | fours[..., 3] << 6).contiguous()


@functools.cache
def _peer_kernel(n: int, k: int, **tiling: int) -> Any:
    module = example("bitnet-1.58b/kernel_benchmark/tilelang_bitnet_158_int8xint2_decode.py")
    types = module.T.int8, module.T.int32, module.T.int32
    return module.tilelang.compile(module.bitnet_158_int8xint2_decode(1, n, k, *types, **tiling))


class BitnetGemv(Case):
    name = "bitnet_gemv"
    settings = "shape=13824x2560"
    small = "shape=72x1024"
    tilings = (
        {"rows": 32, "stages": 5, "threads": 64},
        {"rows": 64, "stages": 5, "threads": 128},
    )
    peer_tilings = ({"n_partition": 4, "reduce_thread": 32}, {"n_partition": 8, "reduce_thread": 16})
    tolerance = 0

    def __init__(self, shape: str) -> None:
        self.n, self.k = sizes(shape)
        self.x = torch.randint(-128, 128, (1, self.k), dtype=torch.int8, device=self.device)
        self.weights = torch.randint(-1, 2, (self.n, self.k), dtype=torch.int8, device=self.device)
        self.bytes_moved = self.k + self.n * self.k // 4 + 4 * self.n

    def reference(self) -> Tensors:
        return [self.x.float() @ self.weights.float().T]

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        """The peer's codes are the weights plus 1, and it isn't charged for taking the sum of x off its results."""
        is_peer = outputs[0].dim() == 1
        return distance(outputs[0][None] - self.x.sum() if is_peer else outputs[0], wanted[0])

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_bitnet_gemv", N=self.n, K=self.k, **tiling)
        packed = _packed(self.weights, 128).view(torch.uint32)
        torch.get_device_module(packed.device).synchronize()  # The kernel declares its weights constant.
        return launching(function, [self.x, packed], [self.empty(1, self.n, dtype=torch.int32)])

    def peer(self, tiling: Tiling) -> Run:
        kernel = _peer_kernel(self.n, self.k, **tiling)
        packed = _packed(self.weights + 1, 4).view(torch.int8)
        y = self.empty(1, self.n, dtype=torch.int32)

        def run() -> Tensors:
            kernel(self.x, packed, y)
            return [y[0]]

        return run
