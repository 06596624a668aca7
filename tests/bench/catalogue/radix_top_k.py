"""DeepSeek-V3.2's choice of 2,048 keys for each query of a batch."""

import math

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, distance, example, launching
from options import sizes


class RadixTopK(Case):
    name = "radix_top_k"
    settings = "shape=64x32768 k=2048"
    small = "shape=2x3000 k=100"
    tilings = (
        {"digit_bits": 11, "chunk": 16384, "threads": 1024},
        {"digit_bits": 12, "chunk": 16384, "threads": 1024},
        {"digit_bits": 11, "chunk": 32768, "threads": 1024},
        {"digit_bits": 11, "chunk": 8192, "threads": 1024},
        {"digit_bits": 12, "chunk": 8192, "threads": 1024},
    )
    tolerance = 0

    def __init__(self, shape: str, k: str) -> None:
        rows, columns = sizes(shape)
        self.scores, self.k = self.normal(rows, columns, dtype=torch.float32), int(k)
        self.starts = torch.zeros(rows, dtype=torch.int32, device=self.device)
        self.ends = self.starts + columns
        self.bytes_moved = self.scores.nbytes + 4 * rows * self.k

    def reference(self) -> Tensors:
        return [self.scores.topk(self.k).values]

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        """Any distinct columns with the right scores will do."""
        columns = outputs[0].long().sort().values
        if columns.min() < 0 or columns.max() >= self.scores.shape[1] or (columns.diff() == 0).any():
            return math.inf
        return distance(self.scores.gather(1, columns).sort(descending=True).values, wanted[0])

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_radix_top_k", k=self.k, **tiling)
        chosen = self.empty(len(self.scores), self.k, dtype=torch.int32)
        return launching(function, [self.scores, self.starts, self.ends], [chosen])

    def peer(self, tiling: Tiling) -> Run:
        kernel = example("deepseek_v32/topk_selector.py").tl_topk_impl
        chosen = self.empty(len(self.scores), self.k, dtype=torch.int32)

        def run() -> Tensors:
            kernel(self.scores, chosen, self.starts, self.ends)
            return [chosen]

        return run
