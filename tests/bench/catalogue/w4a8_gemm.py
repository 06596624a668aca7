"""A prefill's GEMM of int8 activations and int4 weights. The shape is M x N x K."""

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, example, launching
from options import sizes


class W4A8Gemm(Case):
    name = "w4a8_gemm"
    settings = "shape=4096x4096x4096"
    small = "shape=20x48x256"
    tilings = (
        {"tile_m": 256, "tile_n": 128, "tile_k": 128, "stages": 4, "threads": 256, "cluster": 1},
        {"tile_m": 256, "tile_n": 128, "tile_k": 128, "stages": 4, "threads": 256, "cluster": 2},
        {"tile_m": 128, "tile_n": 256, "tile_k": 128, "stages": 5, "threads": 256, "cluster": 1},
        {"tile_m": 128, "tile_n": 128, "tile_k": 256, "stages": 4, "threads": 256, "cluster": 2},
    )
    peer_tilings = (
        {"block_M": 32, "block_N": 32, "block_K": 128, "num_stages": 1, "threads": 128},
        {"block_M": 128, "block_N": 128, "block_K": 256, "num_stages": 2, "threads": 256},
    )
    tolerance = 0

    def __init__(self, shape: str) -> None:
        self.m, self.n, self.k = sizes(shape)
        self.a = torch.randint(-128, 128, (self.m, self.k), dtype=torch.int8, device=self.device)
        self.packed = torch.randint(256, (self.n, self.k // 2), dtype=torch.uint8, device=self.device)
        self.bytes_moved = self.a.nbytes + self.packed.nbytes + 4 * self.m * self.n
        self.flops = 2 * self.m * self.n * self.k

    def reference(self) -> Tensors:
        """Exact, since the sums stay below 2^24."""
        codes = torch.stack([self.packed & 15, self.packed >> 4], 2).flatten(1)
        return [self.a.float() @ ((codes ^ 8).float() - 8).T]

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_w4a8_gemm", N=self.n, K=self.k, **tiling)
        return launching(function, [self.a, self.packed], [self.empty(self.m, self.n, dtype=torch.int32)])

    def peer(self, tiling: Tiling) -> Run:
        untuned = example("dequantize_gemm/example_dequant_gemm_w4a8.py").matmul_int8xint4.jit_impl
        kernel = untuned(self.m, self.n, self.k, "int8", "int32", "int32", **tiling)
        return lambda: [kernel(self.a, self.packed).T]  # It writes the transpose.
