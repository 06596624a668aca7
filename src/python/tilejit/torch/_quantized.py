"""Quantized weights and activations."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import Error, Operation, PositionalOperation
from .._values import dtype_name
from ._dispatch import is_unobserved, require_plain
from ._tensors import with_mergeable_rows

_BLOCK = 128


class Quantization(NamedTuple):
    """How a weight was quantized, and the version of its packed form."""

    format: str = "none"
    bits: int = 0
    group_size: int = 0
    symmetric: bool = False
    act_order: bool = False
    scale_dtype: str = "f16"
    version: int = 1


class PackedWeight(NamedTuple):
    """What `pack_weights` gives. To keep it, store both `data` and `quantization._asdict()`."""

    data: Tensor
    quantization: Quantization


_PACK = Operation("pack_weights")
_TENSORS = ["a", "b", "out", "bias", "residual", "up", "up_bias", "group_sizes"]
_OPTIONS = ["activation", "constant_weights", "batch_invariant", "dynamic_m"]
_QUANTIZED_GEMM = PositionalOperation("quantized_gemm", [*_TENSORS, *_OPTIONS, *Quantization._fields])
_QUANTIZE = PositionalOperation("quantize", ["x", "out", "out_scale", "power_of_two_scales"])


def pack_weights(
    codes: Tensor,
    scales: Tensor | None = None,
    zeros: Tensor | None = None,
    *,
    format: str,
    bits: int = 0,
    group_size: int = 0,
    symmetric: bool = False,
    g_idx: Tensor | None = None,
    tensor_scale: Tensor | None = None,
) -> PackedWeight:
    """Rearranges a checkpoint's tensors for `quantized_gemm` and `moe`. Give `g_idx` only for act-order."""
    stored = {"codes": codes, "scales": scales, "zeros": zeros, "g_idx": g_idx, "tensor_scale": tensor_scale}
    for name, tensor in stored.items():
        if not isinstance(tensor, Tensor | None):
            raise Error(f"pack_weights: argument {name} is a {type(tensor).__name__}, but must be a torch.Tensor.")
    scale_dtype = dtype_name(scales.dtype) if scales is not None and scales.dtype.itemsize > 1 else "f16"
    quantization = Quantization(format, bits, group_size, symmetric, g_idx is not None, scale_dtype)
    values: dict[str, Any] = {name: tensor.detach() for name, tensor in stored.items() if tensor is not None}
    values |= quantization._asdict()
    packed = codes.new_empty(_PACK.output_shape(**values), dtype=torch.uint8)
    _PACK(**values, packed=packed)
    return PackedWeight(packed, quantization)


def common_quantization(operation: str, *weights: PackedWeight | Tensor | None) -> Quantization:
    kinds = [w.quantization if isinstance(w, PackedWeight) else Quantization() for w in weights if w is not None]
    if any(kind != kinds[0] for kind in kinds):
        raise Error(f"{operation}: the weights must be quantized alike, but are {kinds}.")
    return kinds[0]


def _product(a: Tensor, b: Tensor, out_dtype: torch.dtype, *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], *b.shape[-2:-1]), dtype=out_dtype)


def _launch_product(
    a: Tensor, b: Tensor, out_dtype: torch.dtype, bias: Tensor | None, residual: Tensor | None, up: Tensor | None,
    up_bias: Tensor | None, group_sizes: Tensor | None, activation: str, constant_weights: bool, batch_invariant: bool,
    format: str, bits: int, group_size: int, symmetric: bool, act_order: bool, scale_dtype: str, version: int
) -> Tensor:  # fmt: skip
    out = _product(a, b, out_dtype)
    if group_sizes is not None:
        out.zero_()  # Only the GPU knows where the last group ends.
    dynamic_m = math.prod(a.shape[:-1]).bit_count() != 1
    residual = residual if residual is None else with_mergeable_rows(residual)
    _QUANTIZED_GEMM(with_mergeable_rows(a), b, out, bias, residual, up, up_bias, group_sizes, activation,
                    constant_weights, batch_invariant, dynamic_m, format, bits, group_size, symmetric, act_order,
                    scale_dtype, version)  # fmt: skip
    return out


_quantized_gemm = torch.library.custom_op("tilejit::quantized_gemm", _launch_product, mutates_args=())
_quantized_gemm.register_fake(_product)


def quantized_gemm(
    a: Tensor,
    b: PackedWeight,
    *,
    bias: Tensor | None = None,
    activation: str = "none",
    residual: Tensor | None = None,
    up: PackedWeight | None = None,
    up_bias: Tensor | None = None,
    group_sizes: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    constant_weights: bool = False,
    batch_invariant: bool = False,
) -> Tensor:
    """A linear layer: `activation(a @ b.T + bias) * (a @ up.T + up_bias) + residual`."""
    if not isinstance(b, PackedWeight):
        raise Error(f"quantized_gemm: argument b is a {type(b).__name__}; pass what pack_weights gives.")
    quantization = common_quantization("quantized_gemm", b, up)
    up_data = None if up is None else up.data
    launch: Any = _launch_product
    if not is_unobserved(a, b.data, bias, residual, up_data, up_bias, group_sizes):
        weights = {"b": b.data, "up": up_data, "bias": bias, "up_bias": up_bias}
        require_plain("quantized_gemm", a=a, **weights, residual=residual, group_sizes=group_sizes)
        launch = _quantized_gemm
    out: Tensor = launch(a, b.data, out_dtype or a.dtype, bias, residual, up_data, up_bias, group_sizes, activation,
                         constant_weights, batch_invariant, *quantization)  # fmt: skip
    return out


def _codes_and_scales(x: Tensor, dtype: torch.dtype, by_block: bool, *_: object) -> tuple[Tensor, Tensor]:
    blocks = [(extent + _BLOCK - 1) // _BLOCK for extent in x.shape[-1:] if by_block]
    return x.new_empty(x.shape, dtype=dtype), x.new_empty((*x.shape[:-1], *blocks), dtype=torch.float32)


def _launch_quantize(x: Tensor, dtype: torch.dtype, by_block: bool, power_of_two_scales: bool) -> tuple[Tensor, Tensor]:
    codes, scales = _codes_and_scales(x, dtype, by_block)
    _QUANTIZE(with_mergeable_rows(x), codes, scales, power_of_two_scales)
    return codes, scales


_quantize = torch.library.custom_op("tilejit::quantize", _launch_quantize, mutates_args=())
_quantize.register_fake(_codes_and_scales)


def quantize(
    x: Tensor, dtype: torch.dtype = torch.float8_e4m3fn, *, by_block: bool = False, power_of_two_scales: bool = False
) -> tuple[Tensor, Tensor]:
    """The codes, and f32 scales for each token or for each 128 of its values: `gemm`'s `a` and `a_scale`."""
    if is_unobserved(x):
        return _launch_quantize(x, dtype, by_block, power_of_two_scales)
    require_plain("quantize", x=x)
    result: tuple[Tensor, Tensor] = _quantize(x, dtype, by_block, power_of_two_scales)
    return result
