"""Eight experts in separate allocations, with uneven shares of the rows, in f16. The shape is rows x N x K."""

import itertools
import math

import torch
from torch import Tensor

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, example
from options import sizes

SHARES = (0.17, 0.09, 0.13, 0.11, 0.15, 0.08, 0.145, 0.125)


class PointerGemm(Case):
    name = "pointer_gemm"
    settings = "shape=8192x4096x4096"
    small = "shape=40x32x64"
    tilings = (
        {"tile_m": 128, "tile_n": 256, "tile_k": 64, "stages": 4, "threads": 256},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 3, "threads": 128},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 3, "threads": 256},
    )
    peer_tilings = (
        {"block_M": 64, "block_N": 128, "block_K": 64, "threads": 256},
        {"block_M": 128, "block_N": 128, "block_K": 128, "threads": 128},
    )

    def __init__(self, shape: str) -> None:
        total, self.n, self.k = sizes(shape)
        self.rows = [round(total * share) for share in SHARES]
        # The peer needs every matrix to have room for the most rows.
        self.a = [self.normal(max(self.rows), self.k, dtype=torch.float16) for _ in SHARES]
        self.b = [self.normal(self.k, self.n, dtype=torch.float16, scale=self.k**-0.5) for _ in SHARES]
        self.bytes_moved = 2 * (sum(self.rows) * (self.k + self.n) + len(SHARES) * self.k * self.n)
        self.flops = 2 * sum(self.rows) * self.n * self.k

    def reference(self) -> Tensors:
        return [a[:rows].float() @ b.float() for a, b, rows in zip(self.a, self.b, self.rows, strict=True)]

    def _outputs_and_table(self) -> tuple[Tensors, Tensor]:
        c = [self.empty(max(self.rows), self.n, dtype=torch.float16)[:rows] for rows in self.rows]
        addresses = [[matrix.data_ptr() for matrix in matrices] for matrices in (self.a, self.b, c)]
        return c, torch.tensor([*addresses, self.rows], device=self.device)

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_pointer_gemm", N=self.n, K=self.k, **tiling)
        c, columns = self._outputs_and_table()
        table = columns.T.contiguous()

        def run() -> Tensors:
            function(table, max(self.rows))
            return c

        return run

    def peer(self, tiling: Tiling) -> Run:
        module = example("grouped_gemm/example_grouped_gemm_fwd_ptr.py")
        program = module.grouped_gemm_ptr(self.rows, self.k, self.n, **tiling)
        kernel = module.tl.compile(program, pass_configs={"tl.disable_warp_specialized": True})
        c, columns = self._outputs_and_table()
        addresses = [column.clone() for column in columns[:3]]
        tiles = [math.ceil(rows / tiling["block_M"]) for rows in self.rows[:-1]]
        first_tiles = torch.tensor([0, *itertools.accumulate(tiles)], dtype=torch.int32, device=self.device)

        def run() -> Tensors:
            kernel(*addresses, first_tiles)
            return c

        return run
