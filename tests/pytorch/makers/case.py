"""What a fixture holds for one layer, and the weights that the makers quantize."""

from collections.abc import Iterator, Mapping
from typing import TypedDict

import torch
from torch import Tensor


class Case(TypedDict):
    tensors: dict[str, Tensor]  # under the checkpoint's names
    options: dict[str, object]  # of `pack_weights`, and `act_order`
    values: Tensor  # [N, K] after any experts, in the dtype that the maker's dequantizer gives


Cases = Iterator[tuple[str, Case]]


def case(tensors: Mapping[str, Tensor], values: Tensor, **options: object) -> Case:
    def saved(tensor: Tensor) -> Tensor:
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    return {"tensors": {name: saved(t) for name, t in tensors.items()}, "options": options, "values": saved(values)}


def weights(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Rows and runs of inputs differ in size and in mean, so that a misplaced scale or zero point shows."""
    torch.manual_seed(0)
    runs = torch.randn(shape).unflatten(-1, (-1, 8))
    sizes, means = torch.rand(2, *runs.shape[:-1], 1)
    return torch.flatten((runs + means - 0.5) * (0.2 + sizes) * 0.03, -2).to(dtype)


def sparse_weights(n: int, k: int) -> Tensor:
    """For several blocks of 128x128 in a small file."""
    return weights(n, k) * (torch.rand(n, k) < 0.02)


def linear(weight: Tensor) -> torch.nn.Linear:
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = torch.nn.Parameter(weight.clone(), requires_grad=False)
    return layer
