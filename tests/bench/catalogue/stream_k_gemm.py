"""Llama-3-8B's down projection for 640 tokens: 80 tiles of 128x256 for 132 SMs. The result is f32, as TileLang's is."""

import contextlib
import io
import math

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, example, launching
from options import sizes


class StreamKGemm(Case):
    name = "stream_k_gemm"
    settings = "shape=640x4096x14336"
    small = "shape=100x200x1280"
    tilings = (
        {"tile_m": 128, "tile_n": 256, "tile_k": 64, "stages": 4, "threads": 256},
        {"tile_m": 128, "tile_n": 256, "tile_k": 64, "stages": 3, "threads": 256},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 6, "threads": 256},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 6, "threads": 128},
    )
    peer_tilings = (
        {"block_M": 16, "block_N": 128, "block_K": 32, "num_stages": 2, "threads": 64},
        {"block_M": 128, "block_N": 256, "block_K": 128, "num_stages": 2, "threads": 256},
    )

    def __init__(self, shape: str) -> None:
        self.m, self.n, self.k = sizes(shape)
        self.a = self.normal(self.m, self.k, dtype=torch.float16)
        self.b = self.normal(self.n, self.k, dtype=torch.float16, scale=self.k**-0.5)
        self.bytes_moved = self.a.nbytes + self.b.nbytes + 4 * self.m * self.n
        self.flops = 2 * self.m * self.n * self.k

    def reference(self) -> Tensors:
        return [self.a.float() @ self.b.float().T]

    def ours(self, tiling: Tiling) -> Run:
        c = self.empty(self.m, self.n, dtype=torch.float32)
        function = tilejit.Function(
            "catalogue_stream_k_gemm", N=self.n, K=self.k, dtype=self.a.dtype, out_dtype=c.dtype, **tiling
        )
        return launching(function, [self.a, self.b], [c])

    def peer(self, tiling: Tiling) -> Run:
        with contextlib.redirect_stdout(io.StringIO()):
            module = example("gemm_streamk/example_tilelang_gemm_streamk.py")
        # The example's kernel reads its partition from globals, which are made for one small problem on 108 SMs.
        sms = torch.cuda.get_device_properties(0).multi_processor_count if self.a.is_cuda else 132
        tiles = math.ceil(self.m / tiling["block_M"]) * math.ceil(self.n / tiling["block_N"])
        waves = tiles // sms - (tiles // sms > 1)  # it adds a whole wave to the rest, if another remains
        shared_tiles = tiles - waves * sms
        module.total_sm = module.streamk_programs = sms
        module.sm_patition_factor = waves
        module.iters_per_tile = math.ceil(self.k / tiling["block_K"])
        module.streamk_full_tiles, module.streamk_partial_tiles = divmod(shared_tiles * module.iters_per_tile, sms)
        types = {"dtypeAB": module.T.float16, "dtypeC": module.T.float32, "accum_dtype": module.T.float32}
        c = self.empty(self.m, self.n, dtype=torch.float32)
        # On Hopper it compiles only without warp specialization, and with at most two stages.
        matmul = module.tl_matmul_streamk
        matmul.pass_configs = {module.tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True}
        kernel = matmul.compile(self.a, self.b, c, shared_tiles, trans_A=False, trans_B=True, **types, **tiling)

        def run() -> Tensors:
            c.zero_()  # it adds to the result
            kernel(self.a, self.b, c)
            return [c]

        return run
