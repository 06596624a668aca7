"""A mixture of experts."""

from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._dispatch import is_unobserved, require_plain
from ._quantized import PackedWeight, Quantization, common_quantization
from ._tensors import dense_like

_ROUTING = ["scoring", "renormalize", "scale", "groups", "top_groups", "group_top"]
_ROUTE = PositionalOperation("route", ["logits", "router_bias", "experts", "weights", *_ROUTING])
_LAYER = [
    "x",
    "experts",
    "weights",
    "gate",
    "up",
    "down",
    "gate_bias",
    "up_bias",
    "down_bias",
    "gate_scale",
    "up_scale",
    "down_scale",
    "residual",
]
_OPTIONS = ["activation", "first_expert", "power_of_two_scales"]
_MOE = PositionalOperation("moe", ["out", *_LAYER, *_OPTIONS, *Quantization._fields])


def _choices(logits: Tensor, top_k: int, *_: object) -> tuple[Tensor, Tensor]:
    shape = *logits.shape[:-1], top_k
    return logits.new_empty(shape, dtype=torch.int32), logits.new_empty(shape, dtype=torch.float32)


def _launch_route(
    logits: Tensor, top_k: int, bias: Tensor | None, scoring: str, renormalize: bool, scale: float, groups: int,
    top_groups: int, group_top: int
) -> tuple[Tensor, Tensor]:  # fmt: skip
    experts, weights = _choices(logits, top_k)
    _ROUTE(logits, bias, experts, weights, scoring, renormalize, scale, groups, top_groups, group_top)
    return experts, weights


_route = torch.library.custom_op("tilejit::route", _launch_route, mutates_args=())
_route.register_fake(_choices)


def route(
    logits: Tensor,
    top_k: int,
    *,
    bias: Tensor | None = None,
    scoring: str = "softmax",
    renormalize: bool = True,
    scale: float = 1.0,
    groups: int = 1,
    top_groups: int = 1,
    group_top: int = 2,
) -> tuple[Tensor, Tensor]:
    """Each token's experts, the best first, and their weights."""
    launch: Any = _launch_route
    if not is_unobserved(logits, bias):
        require_plain("route", logits=logits, bias=bias)
        launch = _route
    choices: tuple[Tensor, Tensor] = launch(
        logits, top_k, bias, scoring, renormalize, scale, groups, top_groups, group_top
    )
    return choices


def _launch_layer(
    x: Tensor, experts: Tensor, weights: Tensor, gate: Tensor, up: Tensor | None, down: Tensor,
    gate_bias: Tensor | None, up_bias: Tensor | None, down_bias: Tensor | None, gate_scale: Tensor | None,
    up_scale: Tensor | None, down_scale: Tensor | None, residual: Tensor | None, activation: str, first_expert: int,
    power_of_two_scales: bool, format: str, bits: int, group_size: int, symmetric: bool, act_order: bool,
    scale_dtype: str, version: int
) -> Tensor:  # fmt: skip
    out = dense_like(x)
    _MOE(out, x, experts, weights, gate, up, down, gate_bias, up_bias, down_bias, gate_scale, up_scale, down_scale,
         residual, activation, first_expert, power_of_two_scales, format, bits, group_size, symmetric, act_order,
         scale_dtype, version)  # fmt: skip
    return out


_moe = torch.library.custom_op("tilejit::moe", _launch_layer, mutates_args=())
_moe.register_fake(lambda x, *_: dense_like(x))


def moe(
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    gate: Tensor | PackedWeight,
    up: Tensor | PackedWeight | None,
    down: Tensor | PackedWeight,
    *,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_scale: Tensor | None = None,
    up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str = "silu",
    first_expert: int = 0,
    power_of_two_scales: bool = False,
) -> Tensor:
    """The weighted sum of the experts that each of [tokens, hidden] has chosen. Ids that aren't here add nothing."""
    quantization = common_quantization("moe", gate, up, down)
    matrices = [matrix.data if isinstance(matrix, PackedWeight) else matrix for matrix in (gate, up, down)]
    tensors = [
        x,
        experts,
        weights,
        *matrices,
        gate_bias,
        up_bias,
        down_bias,
        gate_scale,
        up_scale,
        down_scale,
        residual,
    ]
    launch: Any = _launch_layer
    if not is_unobserved(*tensors):
        require_plain("moe", **dict(zip(_LAYER, tensors, strict=True)))
        launch = _moe
    out: Tensor = launch(*tensors, activation, first_expert, power_of_two_scales, *quantization)
    return out
