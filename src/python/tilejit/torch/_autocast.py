"""PyTorch's rules for CUDA: GEMMs run in the autocast dtype, and LayerNorm and softmax in f32."""

from typing import Any

import torch
from torch import Tensor

is_autocast_on = torch._C._is_any_autocast_enabled
_ELIGIBLE = torch.float32, torch.float16, torch.bfloat16


def autocast(*values: Any, to: torch.dtype | None = None) -> tuple[Any, ...]:
    """The floats among them in the autocast dtype, or in `to`, if autocast is on for their kind of device."""

    def cast(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.dtype not in _ELIGIBLE or value.is_meta:
            return value
        kind = value.device.type
        return value.to(to or torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else value

    return tuple(map(cast, values))
