"""Moves a Hugging Face Llama onto tilejit's kernels, for inference. Load the plugin of rotary.cpp first."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, LlamaForCausalLM
from transformers.activations import ACT2CLS
from transformers.models.llama import modeling_llama
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer, LlamaMLP
from transformers.utils import output_capturing

import tilejit
from tilejit.torch import attention, gemm
from tilejit.transformers import move_layers

_SILU: Any = ACT2CLS["silu"]
_function = functools.cache(tilejit.Function)


# This is all that a kernel of your own needs to work in torch.compile.
@torch.library.custom_op("llama::rotary_", mutates_args=["x"])
def rotary_(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    _function("rotary", dtype=x.dtype, heads=x.shape[2], head_size=x.shape[3])(x, cos, sin)


def _replaced_functions() -> list[Any]:
    modules = LlamaAttention, LlamaMLP, LlamaDecoderLayer
    return [modeling_llama.apply_rotary_pos_emb, *(module.forward for module in modules)]


_ORIGINALS = [f if f.__module__.startswith(("transformers.", "kernels.")) else None for f in _replaced_functions()]


def _as_one(parts: Sequence[Tensor]) -> Tensor | None:
    """`torch.cat(parts)` as a view, if they lie one after the other in one storage."""
    first = parts[0]
    for before, part in itertools.pairwise(parts):
        follows = part.is_contiguous() and part.data_ptr() == before.data_ptr() + before.nbytes
        if not follows or part.dtype != first.dtype or part.untyped_storage() is not first.untyped_storage():
            return None
    shape = sum(part.shape[0] for part in parts), *first.shape[1:]
    return first.as_strided(shape, first.stride()) if first.is_contiguous() else None


def _project(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None]) -> Tensor:
    """Linear layers side by side. They are one GEMM until a parameter is replaced, or the model is copied or moved."""
    given = [bias for bias in biases if bias is not None]
    weight, bias = _as_one(weights), _as_one(given) if len(given) == len(biases) else None
    if weight is not None and (bias is not None or not given):
        return gemm(x, weight.T, bias=bias)
    return torch.cat([gemm(x, w.T, bias=b) for w, b in zip(weights, biases, strict=True)], -1)


# torch.compile can't trace a comparison of addresses.
_opaque_project = torch.library.custom_op("llama::project", _project, mutates_args=())
_opaque_project.register_fake(lambda x, weights, _: x.new_empty((*x.shape[:-1], sum(w.shape[0] for w in weights))))


def _is_plain(module: nn.Module, kind: type) -> bool:
    """Whether calling it would do what `kind` does, and nothing else."""
    # output_hidden_states leaves hooks behind, which change nothing.
    hooks = [hook for hook in module._forward_hooks.values() if hook.__module__ != output_capturing.__name__]
    is_hooked = hooks or module._forward_pre_hooks or "forward" in vars(module)
    own_kind = type(module).__base__ if "tilejit_kind" in vars(type(module)) else type(module)
    return own_kind is kind and not is_hooked


class Layer(LlamaDecoderLayer):
    """Eight launches: Q, K and V are one GEMM, the rotary embedding is our own, and the residuals are epilogues."""

    def _can_fuse(self) -> bool:
        """Fusing goes around the attention's and the MLP's modules, so nothing may be attached to them."""
        own, mlp, everywhere = self.self_attn, self.mlp, nn.modules.module
        projections = own.q_proj, own.k_proj, own.v_proj, own.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
        return (
            not (everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks)
            and all(now is original for now, original in zip(_replaced_functions(), _ORIGINALS, strict=True))
            and all(map(_is_plain, (own, mlp, mlp.act_fn), (LlamaAttention, LlamaMLP, _SILU)))
            and all(_is_plain(projection, nn.Linear) for projection in projections)
            and own.config._attn_implementation == "tilejit"
            and not (own.training and own.attention_dropout)
        )

    def forward(self, hidden_states: Tensor, *unnamed: Any, **named: Any) -> Tensor:
        cache: Cache | None = named.get("past_key_values")
        is_masked = named.get("attention_mask") is not None or (cache is not None and cache.is_compileable)
        if (
            unnamed
            or is_masked
            or not self._can_fuse()
            or not (self.self_attn.is_causal and named.get("is_causal") is not False)
        ):
            return super().forward(hidden_states, *unnamed, **named)

        out, gate, up, down = self.self_attn.o_proj, self.mlp.gate_proj, self.mlp.up_proj, self.mlp.down_proj
        attended = self._attend(self.input_layernorm(hidden_states), named["position_embeddings"], cache)
        hidden_states = gemm(attended, out.weight.T, bias=out.bias, residual=hidden_states)
        x = self.post_attention_layernorm(hidden_states)
        gated = gemm(x, gate.weight.T, bias=gate.bias, activation="silu", up=up.weight.T, up_bias=up.bias)
        return gemm(gated, down.weight.T, bias=down.bias, residual=hidden_states)

    def _attend(self, x: Tensor, angles: tuple[Tensor, Tensor], cache: Cache | None) -> Tensor:
        own, head_size = self.self_attn, self.self_attn.head_dim
        projections = own.q_proj, own.k_proj, own.v_proj
        weights, biases = [p.weight for p in projections], [p.bias for p in projections]
        counts = [weight.shape[0] // head_size for weight in weights]
        project = _opaque_project if torch.compiler.is_compiling() else _project
        qkv = project(x, weights, biases).unflatten(-1, (-1, head_size))
        # Views all the way: the kernels take any strides.
        cos, sin = (table[..., : head_size // 2].expand(x.shape[0], -1, -1) for table in angles)
        rotary_(qkv[:, :, : counts[0] + counts[1]], cos, sin)
        q, k, v = qkv.transpose(1, 2).split(counts, dim=1)
        if cache is not None:
            k, v = cache.update(k, v, own.layer_idx)
        out: Tensor = attention(q, k, v, causal=True, scale=own.scaling)
        return out.transpose(1, 2).flatten(2)


def _join(parameters: list[Tensor]) -> None:
    """Makes the parameters views of one tensor."""
    parts = torch.cat(parameters).split([len(parameter) for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part


def _join_projections(attention: nn.Module) -> None:
    projections = [attention.get_submodule(name) for name in ("q_proj", "k_proj", "v_proj")]
    if not all(_is_plain(projection, nn.Linear) for projection in projections):
        return
    for name in ("weight", "bias"):
        parameters = [getattr(projection, name) for projection in projections]
        if all(parameter is not None for parameter in parameters):
            _join(parameters)


def move_to_tilejit(model: LlamaForCausalLM) -> LlamaForCausalLM:
    """In place, so call it once the model has its device and dtype. The weights keep their names."""
    model.requires_grad_(False).set_attn_implementation("tilejit")
    move_layers(model)
    for layer in model.model.layers:
        if type(layer) is LlamaDecoderLayer:
            layer.__class__ = Layer
        if type(layer.self_attn) is LlamaAttention:
            _join_projections(layer.self_attn)
    return model
