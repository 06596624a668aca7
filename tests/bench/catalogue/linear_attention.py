"""Causal linear attention. Both sides write f32; TileLang's example adds to its output, and so clears it first."""

import sys
from typing import Any
from unittest.mock import Mock

import torch
import torch.nn.functional as F

import tilejit
from catalogue.case import Run, Tensors, Tiling, example, launching
from catalogue.row_scaled import RowScaledCase
from options import sizes

_CHUNK = 64


def _example() -> Any:
    """It imports flash-linear-attention, which only its own comparison uses."""
    absent = {name: Mock() for name in ("fla.ops.linear_attn", "fla.modules.l2norm") if name not in sys.modules}
    sys.modules.update(absent)
    try:
        return example("linear_attention/example_linear_attn_fwd.py")
    finally:
        for name in absent:
            del sys.modules[name]


class LinearAttention(RowScaledCase):
    name = "linear_attention"
    settings = "shape=8x4096x32x128"  # batch, length, heads, head size
    small = "shape=1x128x2x64"
    tilings = (
        {"columns": 64, "stages": 4, "threads": 128},
        {"columns": 64, "stages": 2, "threads": 128},
        {"columns": 128, "stages": 3, "threads": 256},
    )

    def __init__(self, shape: str) -> None:
        self.q, self.k = (F.normalize(self.normal(*sizes(shape), dtype=torch.float32), dim=-1).half() for _ in "qk")
        self.v = self.normal(*sizes(shape), dtype=torch.float16)
        self.bytes_moved = 5 * self.v.nbytes

    def reference(self) -> Tensors:
        q, k, v = (x.float().transpose(1, 2).unflatten(2, (-1, _CHUNK)) for x in (self.q, self.k, self.v))
        states = (k.mT @ v).cumsum(2)
        out = (q @ k.mT).tril() @ v
        out[:, :, 1:] += q[:, :, 1:] @ states[:, :, :-1]
        return [out.flatten(2, 3).transpose(1, 2) * q.shape[-1] ** -0.5, states[:, :, -1].clone()]

    def ours(self, tiling: Tiling) -> Run:
        batch, _, heads, size = self.q.shape
        function = tilejit.Function(
            "catalogue_linear_attention",
            heads=heads,
            key_size=size,
            value_size=size,
            scale=size**-0.5,
            chunk=_CHUNK,
            **tiling,
        )
        outputs = [self.empty(*shape, dtype=torch.float32) for shape in (self.v.shape, (batch, heads, size, size))]
        return launching(function, [self.q, self.k, self.v], outputs)

    def peer(self, tiling: Tiling) -> Run:
        kernel = _example().tl_fused_chunk_fwd_kernel(*self.q.shape, self.v.shape[-1])
        out = torch.empty_like(self.v, dtype=torch.float32)
        return lambda: [out, kernel(self.q, self.k, self.v, out.zero_())]
