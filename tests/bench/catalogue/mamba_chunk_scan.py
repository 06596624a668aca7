"""The chunk scan of Mamba-2 2.7B, with steps and decays in the ranges that the model starts from."""

import torch

import tilejit
from catalogue.case import Run, Tensors, Tiling, example, launching
from catalogue.row_scaled import RowScaledCase
from options import sizes

_CHUNK, _HEAD_SIZE, _STATE_SIZE = 256, 64, 128


class MambaChunkScan(RowScaledCase):
    name = "mamba_chunk_scan"
    settings = "shape=8x4096x80"  # batch, length, heads
    small = "shape=1x256x2"
    tilings = (
        {"rows": 128, "columns": 64, "stages": 2, "threads": 256},
        {"rows": 128, "columns": 32, "stages": 2, "threads": 256},
    )
    peer_tilings = ({"block_M": 64}, {"block_M": 128})

    def __init__(self, shape: str) -> None:
        batch, length, heads = sizes(shape)
        chunks, f16 = length // _CHUNK, torch.float16
        self.cb = self.normal(batch, chunks, 1, _CHUNK, _CHUNK, dtype=f16, scale=8)
        self.x = self.normal(batch, length, heads, _HEAD_SIZE, dtype=f16)
        self.dt = (0.1 * 0.01 ** torch.rand(batch, heads, chunks, _CHUNK, device=self.device)).half()
        self.a = (self.dt * -torch.linspace(1, 16, heads, device=self.device)[:, None, None]).cumsum(-1).half()
        self.c = self.normal(batch, length, 1, _STATE_SIZE, dtype=f16)
        self.states = self.normal(batch, chunks, heads, _HEAD_SIZE, _STATE_SIZE, dtype=f16, scale=0.1)
        self.d = self.normal(heads, dtype=f16)
        self.inputs = [self.cb, self.x, self.dt, self.a, self.c, self.states, self.d]
        self.bytes_moved = sum(tensor.nbytes for tensor in self.inputs) + self.x.nbytes

    def reference(self) -> Tensors:
        sequences = []
        for b in range(len(self.x)):  # Each tensor becomes [chunks, heads, ...].
            x, c = (t[b].float().unflatten(0, (-1, _CHUNK)).transpose(1, 2) for t in (self.x, self.c))
            dt, a = (t[b].float().transpose(0, 1)[..., None] for t in (self.dt, self.a))
            weights = (a - a.mT).exp().tril() * self.cb[b] * dt.mT
            out = weights @ x + a.exp() * (c @ self.states[b].float().mT) + self.d[:, None, None] * x
            sequences.append(out.transpose(1, 2).flatten(0, 1))
        return [torch.stack(sequences)]

    def ours(self, tiling: Tiling) -> Run:
        heads = len(self.d)
        shape = {"heads": heads, "groups": 1, "head_size": _HEAD_SIZE, "state_size": _STATE_SIZE, "chunk": _CHUNK}
        function = tilejit.Function("catalogue_mamba_chunk_scan", **shape, block_heads=heads, **tiling)
        return launching(function, self.inputs, [torch.empty_like(self.x)])

    def peer(self, tiling: Tiling) -> Run:
        batch, length, heads, _ = self.x.shape
        shape = {"batch": batch, "seqlen": length, "chunk_size": _CHUNK, "ngroups": 1, "nheads": heads}
        tiles = {"block_N": 64, "block_K": 64, "block_Dstate": _STATE_SIZE, "num_stages": 2, "threads": 128, **tiling}
        program = example("linear_attention/example_mamba_chunk_scan.py").chunk_scan_fwd
        kernel = program.compile(**shape, headdim=_HEAD_SIZE, dstate=_STATE_SIZE, **tiles)
        return lambda: [kernel(*self.inputs)]
