"""The ready kernels as PyTorch operators. They work in torch.compile and in CUDA graphs."""

from ._attention import attention, paged_decode
from ._gemm import gemm
from ._moe import moe, route
from ._norms import LayerNorm, RMSNorm, add_rms_norm, layer_norm, rms_norm
from ._quantized import PackedWeight, Quantization, pack_weights, quantize, quantized_gemm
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
    "moe",
    "pack_weights",
    "paged_decode",
    "quantize",
    "quantized_gemm",
    "rms_norm",
    "route",
    "softmax",
]
