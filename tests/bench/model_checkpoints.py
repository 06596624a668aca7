"""Random quantized weights for a whole model, under the names that its checkpoint has."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import checkpoints


def _quantized_linear(name: str, weight: Tensor, settings: Mapping[str, Any]) -> dict[str, Tensor]:
    (n, k), device = weight.shape, weight.device.type
    if settings["quant_method"] == "fp8":
        made, names = checkpoints.fp8(n, k, device=device), {"codes": "weight", "scales": "weight_scale_inv"}
    else:
        size, layout = settings["group_size"], settings.get("checkpoint_format", settings["quant_method"])
        is_symmetric = layout != "awq" and settings.get("sym", False)
        # Q, K and V have one input, and so one order.
        shuffled = torch.randperm(k, generator=torch.Generator().manual_seed(0))
        order = ((shuffled if settings.get("desc_act") else torch.arange(k)) // size).int().to(device)
        # Weights with a mean make a chaotic model: one rounding can change a token's logits by half their size.
        made = checkpoints.integers(
            layout, n, k, group_size=size, symmetric=is_symmetric, lowest_code=int(is_symmetric), device=device
        )
        made.tensors.setdefault("zeros", torch.full((k // size, n // 8), 0x77777777, dtype=torch.int32))
        if layout != "awq":
            scales = made.tensors["scales"].T.float()
            if settings.get("desc_act"):
                made.values = made.values / scales.repeat_interleave(size, 1) * scales[:, order]
            made.tensors["g_idx"] = order
        names = {"codes": "qweight", "scales": "scales", "zeros": "qzeros", "g_idx": "g_idx"}
    weight.copy_(made.values)
    return {f"{name}.{names[key]}": tensor for key, tensor in made.tensors.items()}


def quantize(model: nn.Module, settings: Mapping[str, Any]) -> dict[str, Tensor]:
    """Gives the tensors for a `quantization_config`, and leaves in the model the weights that they stand for."""
    tensors = {}
    for name, weight in model.named_parameters():
        if name.endswith("_proj"):
            experts, k, n = weight.shape
            made = checkpoints.stacked(
                [checkpoints.fp4("mxfp4", n, k, device=weight.device.type) for _ in range(experts)]
            )
            tensors |= {f"{name}_blocks": made.tensors["codes"], f"{name}_scales": made.tensors["scales"]}
            weight.copy_(made.values.mT)
        elif name.endswith("_proj.weight") and settings["quant_method"] != "mxfp4":
            tensors |= _quantized_linear(name.removesuffix(".weight"), weight, settings)
        else:
            tensors[name] = weight.bfloat16()
    return tensors
