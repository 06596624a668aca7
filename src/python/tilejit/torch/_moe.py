"""A mixture of experts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._autocast import autocast, is_autocast_on
from ._dispatch import is_unobserved, needs_gradient, require_plain
from ._gemm import gemm
from ._quantized import PackedWeight, Quantization, common_quantization
from ._tensors import dense_like, is_absent_or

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
    differentiates = launch is _route and needs_gradient(logits)
    given = (
        (logits.detach(), top_k, None if bias is None else bias.detach()) if launch is _route else (logits, top_k, bias)
    )
    experts, weights = launch(*given, scoring, renormalize, scale, groups, top_groups, group_top)
    if differentiates:
        scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
        weights = scores.gather(-1, experts.long())
        weights = scale * (weights / (weights.sum(-1, keepdim=True) + 1e-20) if renormalize else weights)
    return experts, weights


def apply_experts(
    x: Tensor, experts: Tensor, weights: Tensor, count: int, function: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The layer in steps that have gradients. `function` takes the rows, sorted by expert, and the groups' sizes."""
    is_here = (experts >= 0) & (experts < count)
    ids, order = experts.where(is_here, count).flatten().sort(stable=True)
    sizes = torch.searchsorted(ids, torch.arange(count + 1, dtype=ids.dtype, device=ids.device), out_int32=True).diff()
    places = torch.empty_like(order).scatter(0, order, torch.arange(order.shape[0], device=order.device))
    # A scatter's gradient is a gather, which needs no atomics.
    rows = x.repeat_interleave(experts.shape[1], 0)
    results = function(torch.empty_like(rows).index_copy(0, places, rows), sizes)
    by_token: Tensor = torch.empty_like(results).index_copy(0, order, results).unflatten(0, experts.shape)
    return (by_token * weights.where(is_here, 0).float().unsqueeze(-1)).sum(1).to(x.dtype)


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
    wide_residual = None
    if is_autocast_on():
        x, gate, up, down, gate_bias, up_bias, down_bias = autocast(x, gate, up, down, gate_bias, up_bias, down_bias)
        if residual is not None and residual.dtype != x.dtype and residual.shape == x.shape:
            residual, wide_residual = None, residual  # The sum has the wider dtype.
    quantization = common_quantization("moe", gate, up, down)
    matrices: list[Any] = [matrix.data if isinstance(matrix, PackedWeight) else matrix for matrix in (gate, up, down)]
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
        # Arguments that don't fit go on to the operation, which names the fault.
        if (
            needs_gradient(*tensors)
            and (isinstance(gate, Tensor) and gate.dtype == x.dtype)
            and (gate_scale is None and up_scale is None and down_scale is None)
            and (x.ndim == experts.ndim == 2 and experts.shape == weights.shape and experts.shape[0] == x.shape[0])
            and is_absent_or(residual, x.shape, x.dtype)
            and matrices[2].shape[1:2] == x.shape[1:]
        ):
            first, last, second = matrices[0].mT, matrices[2].mT, None if up is None else matrices[1].mT

            def layer(rows: Tensor, sizes: Tensor) -> Tensor:
                hidden = gemm(
                    rows, first, bias=gate_bias, activation=activation, up=second, up_bias=up_bias, group_sizes=sizes
                )
                return gemm(hidden, last, bias=down_bias, group_sizes=sizes)

            mixed = apply_experts(x, experts - first_expert, weights, gate.shape[0], layer)
            residual = wide_residual if residual is None else residual
            return mixed if residual is None else mixed + residual
    out: Tensor = launch(*tensors, activation, first_expert, power_of_two_scales, *quantization)
    return out if wide_residual is None else out + wide_residual
