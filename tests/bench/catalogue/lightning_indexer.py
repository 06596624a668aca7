"""DeepSeek-V3.2's indexer on the last queries of a causal sequence. Both sides write minus infinity for hidden keys."""

import math

import torch

import tilejit
from catalogue.case import Run, Tensors, Tiling, example, launching
from catalogue.row_scaled import RowScaledCase
from options import sizes

_HEADS, _HEAD_SIZE = 64, 128


class LightningIndexer(RowScaledCase):
    name = "lightning_indexer"
    settings = "shape=4096x8192"  # queries, keys
    small = "shape=6x300"
    tilings = (
        {"tile_keys": 384, "stages": 6, "threads": 384, "persistent": True},
        {"tile_keys": 384, "stages": 6, "threads": 384, "persistent": False},
        {"tile_keys": 288, "stages": 6, "threads": 384, "persistent": False},
        {"tile_keys": 256, "stages": 6, "threads": 256, "persistent": True},
        {"tile_keys": 256, "stages": 6, "threads": 256, "persistent": False},
    )
    peer_tilings = ({}, {"block_N": 128, "block_Q": 4})

    def __init__(self, shape: str) -> None:
        queries, keys = sizes(shape)
        self.q = self.normal(queries, _HEADS, _HEAD_SIZE, dtype=torch.float8_e4m3fn)
        self.k = self.normal(keys, _HEAD_SIZE, dtype=torch.float8_e4m3fn)
        self.scales = 0.5 + torch.rand(keys, device=self.device)
        self.weights = self.normal(queries, _HEADS, dtype=torch.float32)
        self.ends = torch.arange(keys - queries + 1, keys + 1, dtype=torch.int32, device=self.device)
        self.starts = torch.zeros_like(self.ends)
        self.bytes_moved = self.q.nbytes + self.k.nbytes + 4 * queries * keys
        self.flops = _HEADS * _HEAD_SIZE * queries * (2 * keys - queries + 1)

    def reference(self) -> Tensors:
        k = self.k.float()
        parts = zip(self.q.float().split(256), self.weights[:, None].split(256), strict=True)
        logits = torch.cat([weights @ (q @ k.T).relu() for q, weights in parts])[:, 0] * self.scales
        return [logits.masked_fill(torch.arange(len(k), device=self.device) >= self.ends[:, None], -math.inf)]

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_lightning_indexer", heads=_HEADS, head_size=_HEAD_SIZE, **tiling)
        logits = self.empty(len(self.q), len(self.k), dtype=torch.float32)
        return launching(function, [self.q, self.k, self.scales, self.weights, self.starts, self.ends], [logits])

    def peer(self, tiling: Tiling) -> Run:
        module = example("deepseek_v32/fp8_lighting_indexer.py")
        inputs = [self.q.flatten(0, 1), self.k, self.scales, self.weights, self.starts, self.ends]

        def run() -> Tensors:
            logits = module.mqa_attn_return_logits(*inputs, **tiling)
            module.clean_logits_(logits, self.starts, self.ends)
            return [logits]

        return run
