"""GPTQModel, AutoGPTQ and AutoAWQ. All three pack what GPTQModel's solver chose, since it runs on a CPU."""

import importlib.util
import sys
from typing import Any, NamedTuple

import torch
from case import Case, Cases, case, linear, weights
from torch import Tensor


class Solution(NamedTuple):
    layer: torch.nn.Linear
    scales: Tensor
    zeros: Tensor
    g_idx: Tensor


def _skip_init(*packages: str) -> None:
    """Their `__init__` imports every model, which needs `datasets` and an older transformers."""
    for name in packages:
        if name not in sys.modules:
            spec = importlib.util.find_spec(name)
            if spec is None:
                raise ModuleNotFoundError(name)
            sys.modules[name] = importlib.util.module_from_spec(spec)


def _config(bits: int, group_size: int, *, sym: bool = False, desc_act: bool = False) -> Any:
    _skip_init("gptqmodel", "gptqmodel.models")
    from gptqmodel.quantization import QuantizeConfig

    return QuantizeConfig(bits=bits, group_size=group_size, sym=sym, desc_act=desc_act)


def _solve(weight: Tensor, config: Any) -> Solution:
    from gptqmodel.quantization import GPTQ

    solver = GPTQ(linear(weight), config)
    solver.quantizer.configure(perchannel=True, bits=config.bits, sym=config.sym)
    solver.add_batch(torch.randn(1, 1024, weight.shape[1]), None)
    rounded, scales, zeros, g_idx, *_ = solver.quantize()
    return Solution(linear(rounded), scales, zeros, g_idx)


def _options(config: Any, format: str) -> dict[str, object]:
    sizes = {"bits": config.bits, "group_size": config.group_size}
    return {"format": format, **sizes, "symmetric": config.sym, "act_order": config.desc_act}


def _gptqmodel_case(format: str, config: Any, weight: Tensor) -> Case:
    from gptqmodel.nn_modules.qlinear.torch import TorchQuantLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

    n, k = weight.shape
    layer = TorchQuantLinear(config.bits, config.group_size, config.sym, config.desc_act, k, n)
    layer.pack(*_solve(weight, config))
    if format == "gptq":
        convert_gptq_v2_to_v1_format_module(layer, config)
    stored = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    if format == "gptq":
        convert_gptq_v1_to_v2_format_module(layer, config.bits, torch.int32)
    with torch.compiler.set_stance("force_eager"):
        layer.post_init()
        return case(stored, layer.dequantize_weight().T, **_options(config, format))


def gptqmodel() -> Cases:
    for name, format, config, k in (
        ("4 bits, symmetric", "gptq", _config(4, 128, sym=True), 256),
        ("4 bits, act-order, a short last group", "gptq", _config(4, 64, desc_act=True), 160),
        ("8 bits, symmetric, act-order", "gptq", _config(8, 32, sym=True, desc_act=True), 64),
        ("v2, 4 bits", "gptq_v2", _config(4, 32), 128),
        ("v2, 8 bits, per channel", "gptq_v2", _config(8, -1), 64),
    ):
        yield name, _gptqmodel_case(format, config, weights(32, k, dtype=torch.float16))
    for format, bits in (("gptq", 4), ("gptq", 8), ("gptq_v2", 4)):
        weight = weights(32, 64, dtype=torch.float16)
        weight[2::5, :32].abs_()
        yield f"{format}, {bits} bits, zero points of 0", _gptqmodel_case(format, _config(bits, 32), weight)


def auto_gptq() -> Cases:
    _skip_init("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    for name, config, k, dtype in (
        ("4 bits, act-order", _config(4, 32, desc_act=True), 128, torch.float16),
        ("4 bits, symmetric, per channel, act-order", _config(4, -1, sym=True, desc_act=True), 64, torch.float16),
        ("4 bits, bf16", _config(4, 32), 64, torch.bfloat16),
        ("8 bits", _config(8, 32), 64, torch.float16),
    ):
        layer = QuantLinear(config.bits, config.group_size, k, 32, False, weight_dtype=dtype)
        layer.pack(*_solve(weights(32, k, dtype=dtype), config))
        yield name, case(layer.state_dict(), layer(torch.eye(k, dtype=dtype)).T, **_options(config, "gptq"))


def autoawq() -> Cases:
    _skip_init("awq")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    for group_size, n, k in ((128, 32, 256), (32, 64, 64)):
        config, weight = _config(4, group_size), weights(n, k, dtype=torch.float16)
        weight[2::5, :group_size].abs_()
        rounded, scales, zeros, _ = _solve(weight, config)
        layer = WQLinear_GEMM.from_linear(rounded, 4, group_size, scales=scales.T, zeros=zeros.T)
        values = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, group_size)
        yield f"groups of {group_size}", case(layer.state_dict(), values.T, **_options(config, "awq"))
