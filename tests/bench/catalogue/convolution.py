"""A 3x3 convolution in f16. The shape is images x height x width x channels x features."""

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, example, launching
from options import sizes

SIZE, STRIDE, PADDING, DILATION = 3, 1, 1, 1


class Convolution(Case):
    name = "convolution"
    settings = "shape=128x64x64x128x128"
    small = "shape=1x9x7x64x24"
    tilings = (
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 6, "threads": 128, "teams": 2, "cluster": 1},
        {"tile_m": 128, "tile_n": 128, "tile_k": 64, "stages": 6, "threads": 128, "teams": 2, "cluster": 2},
        {"tile_m": 256, "tile_n": 128, "tile_k": 64, "stages": 4, "threads": 256, "teams": 1, "cluster": 1},
        {"tile_m": 256, "tile_n": 128, "tile_k": 64, "stages": 4, "threads": 256, "teams": 1, "cluster": 2},
    )
    peer_tilings = (
        {"block_M": 64, "block_N": 128, "block_K": 32, "num_stages": 3, "threads": 256},
        {"block_M": 256, "block_N": 128, "block_K": 64, "num_stages": 3, "threads": 256},
    )

    def __init__(self, shape: str) -> None:
        self.extents = dict(zip(("images", "height", "width", "channels", "features"), sizes(shape), strict=True))
        *pixels, channels, features = self.extents.values()
        self.x = self.normal(*pixels, channels, dtype=torch.float16)
        self.filters = self.normal(SIZE, SIZE, channels, features, dtype=torch.float16, scale=channels**-0.5 / SIZE)
        self.bytes_moved = self.x.nbytes // channels * (channels + features) + self.filters.nbytes
        self.flops = 2 * self.x.numel() * SIZE * SIZE * features

    def reference(self) -> Tensors:
        """By a GEMM for each tap, which spares the suite the loading of cuDNN."""
        _, height, width, _ = self.x.shape
        padded = torch.nn.functional.pad(self.x.float(), (0, 0, *[PADDING] * 4))
        taps = ((i, j) for i in range(SIZE) for j in range(SIZE))
        products = (padded[:, i : i + height, j : j + width] @ self.filters[i, j].float() for i, j in taps)
        return [sum(products, start=padded.new_zeros(()))]

    def ours(self, tiling: Tiling) -> Run:
        window = {"size": SIZE, "stride": STRIDE, "padding": PADDING, "dilation": DILATION}
        function = tilejit.Function("catalogue_convolution", **self.extents, **window, **tiling)
        y = self.empty(*self.x.shape[:3], self.extents["features"], dtype=torch.float16)
        run = launching(function, [self.x, self.filters], [y.flatten(0, 2)])
        return lambda: [run()[0].view_as(y)]

    def peer(self, tiling: Tiling) -> Run:
        kernel = example("convolution/example_convolution.py").convolution
        return lambda: [kernel(self.x, self.filters, STRIDE, DILATION, PADDING, **tiling)]
