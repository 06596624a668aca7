"""Random quantized weights in the layouts of checkpoints, each with the values that it stands for."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

import tilejit

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
_AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


@dataclasses.dataclass
class Checkpoint:
    tensors: dict[str, Tensor]
    options: dict[str, object]
    values: Tensor  # f32 [N, K]

    def pack(self) -> Tensor:
        operation = tilejit.Operation("pack_weights")
        shape = operation.output_shape(**self.tensors, **self.options)
        packed = torch.empty(shape, dtype=torch.uint8, device=self.values.device)
        operation(**self.tensors, **self.options, packed=packed)
        return packed

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


def stacked(experts: Sequence[Checkpoint]) -> Checkpoint:
    tensors = {name: torch.stack([expert.tensors[name] for expert in experts]) for name in experts[0].tensors}
    return Checkpoint(tensors, experts[0].options, torch.stack([expert.values for expert in experts]))


def _words(fields: Tensor, bits: int, order: Sequence[int] | None = None) -> Tensor:
    """Packs the last dimension into int32, the first field lowest."""
    count = 32 // bits
    runs = torch.nn.functional.pad(fields, (0, -fields.shape[-1] % count)).unflatten(-1, (-1, count)).int()
    shifts = torch.arange(0, 32, bits, device=fields.device, dtype=torch.int32)
    return ((runs[..., list(order)] if order else runs) << shifts).sum(-1, dtype=torch.int32)


def _nibbles(low: Tensor, high: Tensor) -> Tensor:
    return (low | high << 4).to(torch.uint8)


def _scales(*shape: int, typical: float, device: str) -> Tensor:
    return (0.5 + torch.rand(shape, device=device)) * typical


def integers(
    layout: str,
    n: int,
    k: int,
    *,
    bits: int = 4,
    group_size: int = 128,
    symmetric: bool = False,
    act_order: bool = False,
    lowest_code: int = 0,
    scale_dtype: str = "f16",
    device: str = "cpu",
) -> Checkpoint:
    size, middle = k if group_size == -1 else group_size, 1 << bits - 1
    groups = -(-k // size)
    codes = torch.randint(lowest_code, 2 * middle, (n, k), device=device, dtype=torch.int32)
    zeros = torch.randint(2 * middle, (n, groups), device=device, dtype=torch.int32)
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}[scale_dtype]
    scales = _scales(n, groups, typical=k**-0.5 / middle, device=device).to(dtype)
    g_idx = ((torch.randperm(k, device=device) if act_order else torch.arange(k, device=device)) // size).int()
    values = (codes - (middle if symmetric else zeros[:, g_idx])) * scales.float()[:, g_idx]
    if layout == "awq":
        tensors = {"codes": _words(codes.T, 4, _AWQ_ORDER), "scales": scales.T, "zeros": _words(zeros.T, 4, _AWQ_ORDER)}
    elif layout == "pack_quantized":
        tensors = {"codes": _words(codes, bits), "scales": scales, "zeros": _words(zeros.T, bits).T}
    elif layout == "int_quantized":
        tensors = {"codes": (codes - middle).to(torch.int8), "scales": scales, "zeros": (zeros - middle).to(torch.int8)}
    else:
        ones = _words(torch.full_like(zeros.T, int(layout == "gptq")), bits)
        tensors = {"codes": _words(codes, bits).T, "scales": scales.T, "zeros": _words(zeros.T, bits) - ones}
    if symmetric:
        del tensors["zeros"]
    if act_order:
        tensors["g_idx"] = g_idx
    options = {
        "format": layout,
        "bits": bits,
        "group_size": group_size,
        "symmetric": symmetric,
        "act_order": act_order,
        "scale_dtype": scale_dtype,
    }
    return Checkpoint({name: tensor.contiguous() for name, tensor in tensors.items()}, options, values)


def fp4(layout: str, n: int, k: int, *, device: str = "cpu") -> Checkpoint:
    codes = torch.randint(16, (n, k), device=device, dtype=torch.int32)
    values, stored = torch.tensor(_E2M1, device=device)[codes], _nibbles(codes[:, ::2], codes[:, 1::2])
    typical = k**-0.5 / 3
    if layout == "mxfp4":
        exponents = (_scales(n, k // 32, typical=1, device=device) ** 3 * typical).log2().round()
        tensors = {"codes": stored.view(n, -1, 16), "scales": (exponents + 127).to(torch.uint8)}
        return Checkpoint(tensors, {"format": layout}, values * exponents.exp2().repeat_interleave(32, 1))
    scales = (_scales(n, k // 16, typical=1, device=device) ** 4 * 80).to(torch.float8_e4m3fn)
    factor = torch.tensor(typical / 80, device=device)
    tensors = {"codes": stored, "scales": scales, "tensor_scale": factor if layout == "nvfp4" else 1 / factor.view(1)}
    return Checkpoint(tensors, {"format": layout}, values * scales.float().repeat_interleave(16, 1) * factor)


def fp8(n: int, k: int, *, scaling: str = "block", device: str = "cpu") -> Checkpoint:
    codes = (torch.randn(n, k, device=device) * 64).to(torch.float8_e4m3fn)
    shape = {"block": (-(-n // 128), -(-k // 128)), "channel": (n, 1), "tensor": ()}[scaling]
    scales = _scales(*shape, typical=k**-0.5 / 64, device=device)
    each = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k] if scaling == "block" else scales
    options = {"format": "fp8", "group_size": 128 if scaling == "block" else -1}
    return Checkpoint({"codes": codes, "scales": scales}, options, codes.float() * each)


def gguf(layout: str, n: int, k: int, *, device: str = "cpu") -> Checkpoint:
    middle = 8 if layout == "q4_0" else 128
    codes = torch.randint(2 * middle, (n, k // 32, 32), device=device, dtype=torch.int32)
    scales = (_scales(n, k // 32, 1, typical=k**-0.5 / middle, device=device) * (codes[..., :1] % 2 * 2 - 1)).half()
    stored = _nibbles(codes[..., :16], codes[..., 16:]) if middle == 8 else (codes ^ 128).to(torch.uint8)
    blocks = torch.cat([scales.view(torch.uint8), stored], -1)
    return Checkpoint({"codes": blocks.flatten(1)}, {"format": layout}, ((codes - middle) * scales.float()).flatten(1))
