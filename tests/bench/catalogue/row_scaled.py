"""For results that are long sums, whose rounding errors follow the size of their row and not of each element."""

import math

import torch
from torch import Tensor

from catalogue.case import Case, Tensors


def _distance(output: Tensor, want: Tensor) -> float:
    if output.shape != want.shape:
        raise ValueError(f"an output has the shape {tuple(output.shape)}, and its reference {tuple(want.shape)}")
    squares = want.nan_to_num(posinf=0, neginf=0).square().mean(-1, keepdim=True)
    size = want.abs() + squares.sqrt() + squares.mean().sqrt()
    worst = torch.where(output == want, 0, (output - want).abs() / size).max().item()
    return math.inf if math.isnan(worst) else worst


class RowScaledCase(Case):
    """An error is relative to the element plus the root mean squares of its row and its tensor. Zeros get over 0.5."""

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        return max(_distance(output.float(), want) for output, want in zip(outputs, wanted, strict=True))
