"""The backward pass of sparse MLA on a whole causal sequence, with the 64 heads of TileLang's example.

Both sides are timed with all their kernels: delta, clearing the sums of dKV, the main one, and rounding those sums.
"""

import math

import torch

import tilejit
from catalogue.case import Run, Tensors, Tiling, example, launching
from catalogue.sparse_mla import KEY_SIZE, SCALE, VALUE_SIZE, SparseCase


class SparseMlaBackward(SparseCase):
    name = "sparse_mla_backward"
    settings = "shape=4096x4096x64x2048"  # queries, keys, heads, chosen keys
    small = "shape=3x66x16x65"
    tilings = (
        {"tile_keys": 64, "columns": 128, "stages": 1},
        {"tile_keys": 64, "columns": 64, "stages": 1},
    )

    def __init__(self, shape: str) -> None:
        super().__init__(shape)
        self.out = self.forward().bfloat16()
        self.log_sum_exp = torch.cat([scores.logsumexp(-1) for _, _, scores in self.parts()])
        self.d_out = self.normal(*self.out.shape)
        self.bytes_moved = 2 * (self.q.nbytes + self.kv.nbytes + self.out.nbytes) + self.indices.nbytes
        self.flops = 2 * self.scores * (3 * KEY_SIZE + 2 * VALUE_SIZE)

    def reference(self) -> Tensors:
        dq, dkv = [], torch.zeros_like(self.kv, dtype=torch.float32)
        for part, kv, scores in self.parts():
            p, d_out = scores.softmax(-1), self.d_out[part].float()
            ds = SCALE * p * (d_out @ kv[..., :VALUE_SIZE].mT - (self.out[part] * d_out).sum(-1, keepdim=True))
            dq.append(ds @ kv)
            rows = ds.mT @ self.q[part].float()
            rows[..., :VALUE_SIZE] += p.mT @ d_out
            # The padding's zeros are spread over the rows, or all their atomics would wait for one.
            spread = torch.arange(self.chosen, dtype=torch.int32, device=self.device)
            indices = self.indices[part].where(self.indices[part] < len(self.kv), spread)
            dkv.index_add_(0, indices.flatten(), rows.flatten(0, 1))
        return [torch.cat(dq), dkv]

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function(
            "catalogue_sparse_mla_backward", heads=self.heads, chosen=self.chosen, scale=SCALE, **tiling
        )
        inputs = [self.q, self.kv, self.indices, self.out, self.log_sum_exp, self.d_out]
        return launching(function, inputs, [torch.empty_like(self.q), torch.empty_like(self.kv)])

    def peer(self, tiling: Tiling) -> Run:
        backward = example("deepseek_v32/sparse_mla_bwd.py").sparse_mla_bwd
        kv, indices = self.kv[None, :, None], self.indices[None, :, None]
        to_base_2 = self.log_sum_exp[None] / math.log(2)

        def run() -> Tensors:
            dq, dkv = backward(self.q[None], kv, self.out[None], self.d_out[None], indices, to_base_2)
            return [dq[0], dkv[0, :, 0]]

        return run
