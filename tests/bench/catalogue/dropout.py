"""Dropout of a layer's activations. Both sides draw cuRAND's Philox numbers, so their masks are equal."""

import math

import torch
from torch import Tensor

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, launching
from options import sizes

SEED, SUBSEQUENCE = 1234, 7
_WORD = 0xFFFFFFFF


def _philox(offsets: Tensor) -> Tensor:
    """The four words of each offset, in int64, whose products wrap without harm to either half."""
    zeros = torch.zeros_like(offsets)
    a, b, c, d = offsets, zeros, zeros + SUBSEQUENCE, zeros
    for n in range(10):
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = ((right >> 32) ^ b ^ (SEED + n * 0x9E3779B9)) & _WORD, ((left >> 32) ^ d ^ (n * 0xBB67AE85)) & _WORD
        b, d = right & _WORD, left & _WORD
    return torch.stack([a, b, c, d], 1).flatten()


class Dropout(Case):
    name = "dropout"
    settings = "shape=16384x4096 p=0.1"
    small = "shape=5x1000"
    tilings = (
        {"tile": 2048, "threads": 128},
        {"tile": 1024, "threads": 128},
        {"tile": 4096, "threads": 128},
        {"tile": 8192, "threads": 512},
    )
    peer_tilings = ({"vectors": 1, "threads": 256}, {"vectors": 2, "threads": 128})
    peer_name = "TileLang, ours"

    def __init__(self, shape: str, p: str) -> None:
        self.x, self.p = self.normal(math.prod(sizes(shape))), float(p)
        self.bytes_moved = 2 * self.x.nbytes

    def reference(self) -> Tensors:
        bits = _philox(torch.arange(math.ceil(len(self.x) / 4), device=self.device))[: len(self.x)]
        return [torch.where(bits < int(self.p * 2**32), 0, self.x.float() / (1 - self.p))]

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_dropout", p=self.p, **tiling)
        return launching(function, [self.x, SEED, SUBSEQUENCE], [torch.empty_like(self.x)])

    def peer(self, tiling: Tiling) -> Run:
        from catalogue.peers.dropout import dropout

        kernel = dropout(len(self.x), self.p, **tiling)
        return lambda: [kernel(self.x, SEED, SUBSEQUENCE)]
