"""The ready kernels as PyTorch operators. They work in torch.compile and in CUDA graphs."""

from ._attention import attention, paged_decode
from ._gemm import gemm
from ._norms import LayerNorm, RMSNorm, add_rms_norm, layer_norm, rms_norm
from ._softmax import softmax

__all__ = [
    "LayerNorm",
    "RMSNorm",
    "add_rms_norm",
    "attention",
    "gemm",
    "layer_norm",
    "paged_decode",
    "rms_norm",
    "softmax",
]
