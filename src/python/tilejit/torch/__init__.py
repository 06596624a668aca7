"""The ready kernels as PyTorch operators. They work in torch.compile and in CUDA graphs."""

from . import _attention_backward  # noqa: F401
from ._attention import attention, paged_attention, paged_decode, plan_attention
from ._gemm import gemm
from ._moe import moe, route
from ._norms import LayerNorm, RMSNorm, add_rms_norm, layer_norm, rms_norm
from ._quantized import PackedWeight, Quantization, pack_weights, quantize, quantized_gemm
from ._rotary import rope, rope_and_append
from ._sampling import log_probs, sample
from ._softmax import softmax

__all__ = [
    "LayerNorm",
    "PackedWeight",
    "Quantization",
    "RMSNorm",
    "add_rms_norm",
    "attention",
    "gemm",
    "layer_norm",
    "log_probs",
    "moe",
    "pack_weights",
    "paged_attention",
    "paged_decode",
    "plan_attention",
    "quantize",
    "quantized_gemm",
    "rms_norm",
    "rope",
    "rope_and_append",
    "route",
    "sample",
    "softmax",
]
