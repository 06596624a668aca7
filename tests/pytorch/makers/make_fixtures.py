"""Writes fixtures/ by running each format's own packer and dequantizer. It needs torch, transformers and:

    BUILD_CUDA_EXT=0 GPTQMODEL_FORCE_BUILD=1 pip install --no-deps --no-build-isolation --target DIR gptqmodel==4.2.5
    pip install --no-deps --target DIR auto-gptq==0.7.1 autoawq==0.2.9 compressed-tensors==0.21.0 gguf==0.19.0 \\
        nvidia-modelopt==0.49.0 accelerate antlr4-python3-runtime==4.9.3 charset-normalizer device-smi logbar loguru \\
        nvidia-ml-py omegaconf psutil 'pulp<4' requests scipy threadpoolctl tokenicer urllib3
    PYTHONPATH=DIR python make_fixtures.py [FIXTURE...]

compressed-tensors 0.21 has no `weight_g_idx`: name `compressed_tensors_act_order` with 0.15.0.1 first on the path.
"""

import importlib.metadata
import io
import lzma
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gptq_and_awq
import torch
from case import Case, Cases, case, linear, sparse_weights, weights
from torch import Tensor


def _compressed(format: str, weight: Tensor, **arguments: Any) -> Case:
    from compressed_tensors.compressors.base import compress_module, decompress_module
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, initialize_module_for_quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, (n, k) = QuantizationArgs(**arguments), weight.shape
    layer: Any = linear(weight)
    initialize_module_for_quantization(layer, QuantizationScheme(targets=["Linear"], weights=args))
    act_order = "actorder" in arguments
    if act_order:
        layer.weight_g_idx.copy_(torch.randperm(k) // args.group_size)
        weight = weight[:, layer.weight_g_idx.argsort()]
    rows, columns = args.block_structure or (n if args.strategy == "tensor" else 1, args.group_size or k)
    padded = torch.nn.functional.pad(weight, (0, -k % columns, 0, -n % rows))
    blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    if args.strategy == "tensor_group":
        layer.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
    global_scale = getattr(layer, "weight_global_scale", None)
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale)
    layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
    layer.weight_zero_point.copy_(zeros.view_as(layer.weight_zero_point))
    compress_module(layer, "float-quantized" if format == "fp8" else format.replace("_", "-"))
    stored = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    decompress_module(layer)
    group_size = args.group_size or (columns if args.block_structure else -1)
    options = {"bits": args.num_bits, "group_size": group_size, "symmetric": args.symmetric, "act_order": act_order}
    return case(stored, layer.weight, format=format, **options)


def compressed_tensors() -> Cases:
    for format, bits, group_size, symmetric, shape, dtype in (
        ("pack_quantized", 4, 128, True, (16, 256), torch.bfloat16),
        ("pack_quantized", 4, 32, False, (20, 128), torch.float16),
        ("pack_quantized", 4, None, True, (20, 72), torch.float16),
        ("pack_quantized", 4, None, False, (20, 72), torch.bfloat16),
        ("pack_quantized", 8, 64, True, (16, 128), torch.float16),
        ("pack_quantized", 8, 32, False, (18, 64), torch.bfloat16),
        ("pack_quantized", 8, None, True, (18, 64), torch.bfloat16),
        ("pack_quantized", 8, None, False, (18, 64), torch.float16),
        ("int_quantized", 8, None, True, (18, 64), torch.bfloat16),
        ("int_quantized", 8, None, False, (18, 64), torch.float16),
        ("int_quantized", 8, 32, False, (18, 64), torch.float32),
    ):
        groups = f"groups of {group_size}" if group_size else "per channel"
        name = f"{format}, {bits} bits, {groups}, {'symmetric' if symmetric else 'asymmetric'}"
        scheme = {"strategy": "group" if group_size else "channel", "group_size": group_size, "symmetric": symmetric}
        yield name, _compressed(format, weights(*shape, dtype=dtype), num_bits=bits, **scheme)
    fp8 = {"num_bits": 8, "type": "float"}
    for strategy in ("tensor", "channel"):
        yield f"fp8, per {strategy}", _compressed("fp8", weights(18, 64), strategy=strategy, **fp8)
    blocks = {"strategy": "block", "block_structure": [128, 128]}
    yield "fp8, partial blocks", _compressed("fp8", sparse_weights(136, 192), **blocks, **fp8)
    fp4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "scale_dtype": torch.float8_e4m3fn}
    yield "nvfp4", _compressed("nvfp4_pack_quantized", weights(24, 96), group_size=16, **fp4)


def compressed_tensors_act_order() -> Cases:
    scheme = {"num_bits": 4, "strategy": "group", "group_size": 32, "actorder": "group"}
    for name, symmetric in (("symmetric", True), ("asymmetric", False)):
        yield name, _compressed("pack_quantized", weights(20, 128), symmetric=symmetric, **scheme)


def modelopt() -> Cases:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    codes, scales, tensor_scale = NVFP4QTensor.quantize(weights(24, 96), 16)
    values = codes.dequantize(torch.float32, scale=scales, double_scale=tensor_scale, block_sizes={-1: 16})
    stored = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": tensor_scale}
    yield "nvfp4", case(stored, values, format="nvfp4")


def transformers() -> Cases:
    from transformers.integrations import finegrained_fp8, mxfp4
    from transformers.utils.quantization_config import FineGrainedFP8Config

    # Its MXFP4 packer needs a GPU, but any bytes are valid codes.
    torch.manual_seed(0)
    blocks = torch.randint(256, (2, 24, 3, 16), dtype=torch.uint8)
    scales = torch.randint(115, 128, (2, 24, 3), dtype=torch.uint8)
    values = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    yield "mxfp4, two experts", case({"blocks": blocks, "scales": scales}, values, format="mxfp4")

    fp8: Any = finegrained_fp8
    for scale_fmt in ("float", "ue8m0"):
        quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(scale_fmt=scale_fmt))
        named = fp8.Fp8Quantize(quantizer).convert({"layer.weight": sparse_weights(256, 256)})
        stored = {name.removeprefix("layer."): tensor for name, tensor in named.items()}
        loaded = {"weight$": stored["weight"], "weight_scale_inv": stored["weight_scale_inv"]}
        values = fp8.Fp8Dequantize(quantizer).convert(loaded)["weight"]
        yield f"block fp8, {scale_fmt} scales", case(stored, values, format="fp8", group_size=128)


def gguf() -> Cases:
    from gguf import GGMLQuantizationType, dequantize, quantize

    for format in ("q4_0", "q8_0"):
        kind = GGMLQuantizationType[format.upper()]
        data = quantize(weights(20, 96, dtype=torch.float32).numpy(), kind)
        yield format, case({"weight": torch.from_numpy(data)}, torch.from_numpy(dequantize(data, kind)), format=format)


_PACKAGES: dict[Callable[[], Cases], str] = {
    gptq_and_awq.gptqmodel: "gptqmodel",
    gptq_and_awq.auto_gptq: "auto-gptq",
    gptq_and_awq.autoawq: "autoawq",
    compressed_tensors: "compressed-tensors",
    compressed_tensors_act_order: "compressed-tensors",
    modelopt: "nvidia-modelopt",
    transformers: "transformers",
    gguf: "gguf",
}


def main(names: list[str]) -> None:
    makers = {make.__name__: make for make in _PACKAGES}
    for name in names or [name for name, make in makers.items() if make is not compressed_tensors_act_order]:
        package, data = _PACKAGES[makers[name]], io.BytesIO()
        with torch.inference_mode():
            cases = dict(makers[name]())
        torch.save({"package": package, "version": importlib.metadata.version(package), "cases": cases}, data)
        (Path(__file__).parent / "fixtures" / f"{name}.pt.xz").write_bytes(lzma.compress(data.getvalue()))


if __name__ == "__main__":
    main(sys.argv[1:])
