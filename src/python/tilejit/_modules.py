"""Moves a model's norms, linear layers and gated MLPs onto tilejit's kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.models.gemma2.modeling_gemma2 import Gemma2RMSNorm
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssRMSNorm
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

from .torch import gemm, layer_norm, rms_norm

_HALVES = torch.float16, torch.bfloat16
_ACTIVATIONS = {nn.SiLU: "silu", activations.SiLUActivation: "silu", nn.ReLU: "relu"}
_ACTIVATIONS |= {activations.GELUTanh: "gelu", activations.NewGELUActivation: "gelu"}


def _is_untouched(module: nn.Module) -> bool:
    """Whether nothing would notice if it weren't called."""
    everywhere = nn.modules.module
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return not (
        any(hooks)
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or "forward" in vars(module)
    )


def activation_name(function: object) -> str | None:
    """What a GEMM calls it, if it has it."""
    return _ACTIVATIONS.get(type(function)) if isinstance(function, nn.Module) and _is_untouched(function) else None


def _is_dense(tensor: Any) -> bool:
    """Quantization libraries keep their weights in subclasses of their own."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) or type(tensor).__name__ in ("DTensor", "FakeTensor")
    return is_plain and not tensor.is_nested and tensor.layout == torch.strided


def _multiplies_halves(linear: Any, x: Tensor) -> bool:
    kind = x.device.type
    if torch.is_autocast_enabled(kind):
        return _is_dense(linear.weight) and x.dtype in (*_HALVES, torch.float32)
    return _is_dense(linear.weight) and x.dtype in _HALVES and linear.weight.dtype == x.dtype


# Each gives None for a call that only the module's own code does right.
def _linear(module: Any, x: Tensor) -> Tensor | None:
    return gemm(x, module.weight.T, bias=module.bias) if _multiplies_halves(module, x) else None


def _gated_mlp(module: Any, x: Tensor) -> Tensor | None:
    gate, up, activation = module.gate_proj, module.up_proj, activation_name(module.act_fn)
    are_moved = type(gate) is type(up) is _MOVED.get(nn.Linear)
    if activation is None or not (are_moved and _is_untouched(module.gate_proj) and _is_untouched(module.up_proj)):
        return None
    if not (_multiplies_halves(gate, x) and _multiplies_halves(up, x)) or (gate.bias is None) != (up.bias is None):
        return None
    out: Tensor = module.down_proj(
        gemm(x, gate.weight.T, bias=gate.bias, activation=activation, up=up.weight.T, up_bias=up.bias)
    )
    return out


def _suits_norm(x: Tensor, weight: Tensor | None) -> bool:
    # The compiler fuses such a norm with the residual sum and autocast's cast. Around a kernel that it can't see into,
    # it would keep several layers' gradients of the residual stream alive.
    if x.dtype == torch.float32 and x.requires_grad and torch.compiler.is_compiling():
        return False
    return x.dtype in (*_HALVES, torch.float32) and (
        weight is None or (weight.ndim == 1 and weight.dtype in (x.dtype, torch.float32))
    )


def _llama_norm(module: Any, x: Tensor) -> Tensor | None:
    if not _suits_norm(x, module.weight):
        return None
    return rms_norm(x, module.weight, module.variance_epsilon).to(torch.promote_types(x.dtype, module.weight.dtype))


def _gpt_oss_norm(module: Any, x: Tensor) -> Tensor | None:
    return rms_norm(x, module.weight, module.variance_epsilon) if _suits_norm(x, module.weight) else None


def _gemma_norm(module: Any, x: Tensor) -> Tensor | None:
    return rms_norm(x, 1 + module.weight.float(), module.eps) if _suits_norm(x, module.weight) else None


def _layer_norm(module: Any, x: Tensor) -> Tensor | None:
    is_plain = module.normalized_shape == x.shape[-1:] and _suits_norm(x, module.weight)
    return layer_norm(x, module.weight, module.bias, module.eps) if is_plain else None


_Forward = Callable[[Any, Tensor], Tensor | None]
# A class of transformers is known by its code, which most families have from one of these.
_KINDS: list[tuple[type, str, _Forward]] = [
    (nn.Linear, "linear", _linear),
    (nn.LayerNorm, "layer_norm", _layer_norm),
    (LlamaRMSNorm, "rms_norm", _llama_norm),
    (GptOssRMSNorm, "rms_norm", _gpt_oss_norm),
    (Gemma2RMSNorm, "rms_norm", _gemma_norm),
    (LlamaMLP, "gated_mlp", _gated_mlp),
]


def _code_of(kind: type) -> list[object]:
    codes = [getattr(getattr(kind, name, None), "__code__", None) for name in ("forward", "_norm")]
    return [code and (code.co_code, code.co_consts, code.co_names) for code in codes]


_KNOWN_CODE = [(_code_of(example), name, forward) for example, name, forward in _KINDS]
_MOVED: dict[type, type] = {}


def _new_moved(original: Any) -> Any:
    """How a moved module is unpickled and copied."""
    return original.__new__(_make_moved_class(original) or original)


def _make_moved_class(original: Any) -> type | None:
    if original in _MOVED:
        return _MOVED[original]
    own_code = _code_of(original)
    found = next(((name, forward) for code, name, forward in _KNOWN_CODE if code == own_code), None)
    if found is None or (issubclass(original, nn.Linear) and original is not nn.Linear):
        return None
    own_forward, (name, moved_forward) = original.forward, found

    class Moved(original):  # type: ignore[misc]
        tilejit_kind = name

        def forward(self, *inputs: Any, **named: Any) -> Any:
            is_usual = len(inputs) == 1 and not named and original.forward is own_forward
            is_usual = is_usual and _is_dense(inputs[0]) and not torch._C._are_functorch_transforms_active()
            out = moved_forward(self, inputs[0]) if is_usual else None
            return original.forward(self, *inputs, **named) if out is None else out

        def __reduce_ex__(self, protocol: Any) -> Any:
            return _new_moved, (original,), self.__getstate__()

    Moved.__name__ = Moved.__qualname__ = original.__name__
    _MOVED[original] = Moved
    return Moved


def move_layers(model: nn.Module) -> dict[str, str]:
    """In place. Gives the kind of each module that it moved, by name. Parameters, hooks and adapters are kept."""
    moved = {}
    for name, module in model.named_modules():
        kind = type(module) if type(module) in _MOVED.values() else _make_moved_class(type(module))
        if kind is not None and "forward" not in vars(module):
            module.__class__ = kind
            moved[name] = kind.tilejit_kind  # type: ignore[attr-defined]
    return moved
