"""Importing this adds `attn_implementation="tilejit"` and `experts_implementation="tilejit"` to transformers."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ExpertsInterface, _default_apply_gate
from transformers.masking_utils import eager_mask, sdpa_mask

from ._modules import activation_name, move_layers
from ._native import Error
from .torch import attention, gemm, moe
from .torch._dispatch import needs_gradient
from .torch._moe import apply_experts

__all__ = ["move_layers"]

_NAME = "tilejit"
# Arguments that would change the result. The mask already has the sliding window, and the positions' packing.
_UNSUPPORTED = ["dropout", "output_attentions", "position_bias", "head_mask", "cache", "block_table"]
_UNSUPPORTED += ["indices", "block_indices"]
# The configurations of models that say which attention is causal. The others say so only by their masks.
_STATES_CAUSALITY: set[type] = set()
_choose_attention = PreTrainedModel.get_correct_attn_implementation


def _check_model(model: PreTrainedModel, *arguments: Any, **options: Any) -> str:
    """transformers checks a model against its own implementations only, and would hand our masks to eager code."""
    chosen = _choose_attention(model, *arguments, **options)
    if chosen == _NAME:
        # It judges by the source, which a notebook doesn't have.
        if type(model).__module__ != "__main__" and not model._can_set_attn_implementation():
            raise Error(
                f"{type(model).__name__} doesn't use transformers' attention interface, so it can't use tilejit's."
            )
        if model._supports_sdpa or model._supports_attention_backend:
            _STATES_CAUSALITY.add(type(model.config))
    return chosen


def _mask(*arguments: Any, config: object = None, **options: Any) -> Tensor | None:
    # The other models may have eager code beside the interface's, which adds the mask.
    make, skips = (
        (sdpa_mask, {}) if type(config) in _STATES_CAUSALITY else (eager_mask, {"allow_is_bidirectional_skip": False})
    )
    mask: Tensor | None = make(*arguments, **{**options, **skips})
    return mask


def _as_boolean(mask: Tensor) -> Tensor:
    if mask.ndim != 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise Error(
            f"tilejit's attention takes a boolean or an additive 4-D mask, not a {mask.ndim}-D one of {mask.dtype}."
        )
    if mask.dtype == torch.bool:
        return mask
    is_shown = mask == 0
    is_hidden = mask <= -9984  # -1e4 in bf16
    torch._assert_async((is_shown | is_hidden).all(), "tilejit's attention takes no bias in its mask.")
    return is_shown


def _is_causal(module: nn.Module) -> bool:
    return bool(getattr(module, "is_causal", type(getattr(module, "config", None)) in _STATES_CAUSALITY))


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        given = rest.get(name)
        if given is not None and (not isinstance(given, float | int) or given):
            raise Error(f"tilejit's attention doesn't support {name}; choose another attn_implementation.")
    # No mask means what it does for SDPA: a causal one is aligned with the first key, and a lone query sees all.
    queries, causal = query.shape[2], False
    if attention_mask is not None:
        attention_mask = _as_boolean(attention_mask)[..., : key.shape[2]]
    elif queries > 1 and (_is_causal(module) if is_causal is None else is_causal):
        key, value, causal = key[:, :, :queries], value[:, :, :queries], True
    out = attention(query, key, value, causal=causal, mask=attention_mask, scale=scaling, soft_cap=softcap, sinks=s_aux)
    return out.transpose(1, 2).contiguous(), None


def _experts(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    name = "gate_up_proj" if module.has_gate else "up_proj"
    first, second = getattr(module, name), module.down_proj
    if first.dtype.itemsize < 2:
        raise Error(f"tilejit's experts don't support weights of {first.dtype}; choose another experts_implementation.")
    if module.is_transposed:
        first, second = first.mT, second.mT
    first_bias, second_bias = (
        (getattr(module, f"{name}_bias"), module.down_proj_bias) if module.has_bias else (None, None)
    )

    has_usual_gate = module.has_gate and module.is_concatenated and type(module)._apply_gate is _default_apply_gate
    activation = activation_name(module.act_fn) if has_usual_gate and "_apply_gate" not in vars(module) else None
    if (
        activation
        and not module.is_transposed
        and not module.has_bias
        and not needs_gradient(hidden_states, top_k_weights, first, second)
    ):
        gate, up = first.chunk(2, 1)
        return moe(hidden_states, top_k_index, top_k_weights, gate, up, second, activation=activation).to(
            hidden_states.dtype
        )

    def experts(rows: Tensor, sizes: Tensor) -> Tensor:
        hidden = gemm(rows, first.mT, bias=first_bias, group_sizes=sizes)
        hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
        return gemm(hidden, second.mT, bias=second_bias, group_sizes=sizes)

    return apply_experts(hidden_states, top_k_index, top_k_weights, first.shape[0], experts)


PreTrainedModel.get_correct_attn_implementation = _check_model  # type: ignore[method-assign, assignment]
AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)
ExpertsInterface.register(_NAME, _experts)
