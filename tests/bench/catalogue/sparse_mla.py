"""DeepSeek-V3.2's sparse attention on the last queries of a causal sequence, each with its own random keys.

The peer is TileLang's example `seesaw`, which is scheduled by hand. Its other such example, `pipelined`, is left out
because it hangs after some tens of launches. Only the output is compared.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

import tilejit
from catalogue.case import Run, Tensors, Tiling, example
from catalogue.row_scaled import RowScaledCase
from options import sizes

KEY_SIZE, VALUE_SIZE = 576, 512
SCALE = KEY_SIZE**-0.5


class SparseCase(RowScaledCase):
    """The inputs of both passes. A query that sees too few keys fills its indices up with the number of keys."""

    tolerance = 3e-2

    def __init__(self, shape: str) -> None:
        queries, keys, self.heads, self.chosen = sizes(shape)
        self.q, self.kv = self.normal(queries, self.heads, KEY_SIZE), self.normal(keys, KEY_SIZE)
        is_visible = torch.ones(queries, keys, device=self.device).tril(keys - queries)
        ranks, rows = (is_visible * (1 + torch.rand_like(is_visible))).topk(self.chosen)
        self.indices = rows.where(ranks > 0, keys).int()
        self.scores = self.heads * sum(min(keys - n, self.chosen) for n in range(queries))

    def parts(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """A few queries at a time: which they are, their keys, and their masked scores."""
        padded = torch.cat([self.kv, torch.zeros_like(self.kv[:1])]).float()
        for first in range(0, len(self.q), 128):
            part = slice(first, first + 128)
            kv = padded[self.indices[part]]
            scores = SCALE * self.q[part].float() @ kv.mT
            yield part, kv, scores.masked_fill(self.indices[part, None] == len(self.kv), -math.inf)

    def forward(self) -> Tensor:
        return torch.cat([scores.softmax(-1) @ kv[..., :VALUE_SIZE] for _, kv, scores in self.parts()])


class SparseMla(SparseCase):
    name = "sparse_mla"
    settings = "shape=4096x8192x128x2048"  # queries, keys, heads, chosen keys
    small = "shape=2x128x16x128"
    tilings = (
        {"tile_keys": 64, "stages": 2},
        {"tile_keys": 64, "front_slots": 3, "in_turns": True},
        {"tile_keys": 64, "front_slots": 2, "in_turns": True},
    )
    peer_tilings = ({"schedule": "seesaw"},)

    def __init__(self, shape: str) -> None:
        super().__init__(shape)
        self.bytes_moved = self.q.nbytes * (KEY_SIZE + VALUE_SIZE) // KEY_SIZE + self.kv.nbytes + self.indices.nbytes
        self.flops = 2 * self.scores * (KEY_SIZE + VALUE_SIZE)

    def reference(self) -> Tensors:
        return [self.forward()]

    def ours(self, tiling: Tiling) -> Run:
        name = "catalogue_sparse_mla_by_roles" if "in_turns" in tiling else "catalogue_sparse_mla"
        function = tilejit.Function(name, heads=self.heads, chosen=self.chosen, scale=SCALE, **tiling)
        out = self.empty(len(self.q), self.heads, VALUE_SIZE)
        log_sum_exp = self.empty(len(self.q), self.heads, dtype=torch.float32)

        def run() -> Tensors:
            function(self.q, self.kv, self.indices, out, log_sum_exp)
            return [out]

        return run

    def peer(self, tiling: Tiling) -> Run:
        kernel = example(f"deepseek_v32/sparse_mla_fwd_{tiling['schedule']}.py").sparse_mla_fwd
        start = len(self.kv) - len(self.q)
        inputs = [self.q[None], self.kv[None, :, None], self.indices[None, :, None]]
        inputs.append(torch.tensor([start], dtype=torch.int32, device=self.device))
        shape = [self.heads, VALUE_SIZE, KEY_SIZE - VALUE_SIZE, self.chosen]
        return lambda: [kernel(*inputs, *shape, kv_stride=1, CP0=start == 0)[0][0]]
