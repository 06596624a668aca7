"""samples/engine at batch 1, on random weights of a real model's sizes, against the memory's limit."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from method import DEVICE, limit_microseconds, run_cases
from model_checkpoints import quantize
from options import Options, Settings
from report import Report, Row

CASES = {"decode": "model=1b,8b,int4,oss prompt=128 tokens=128"}
MOST_ERROR = 1.5
_CHECKED_TOKENS = 8
_LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
_8B = _LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
_1B = _LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True}
# Each has its configuration and its quantization.
MODELS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "1b": (_1B, {}),
    "8b": (_8B, {}),
    "int4": (_8B, {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}),
    "oss": ({"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32}, {"quant_method": "mxfp4"}),
}


def _save(model: Any, quantization: dict[str, Any], folder: Path) -> int:
    """Gives the bytes of weights that a token needs."""
    config = model.config
    tensors = quantize(model, quantization) if quantization else dict(model.named_parameters())
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(config.to_diff_dict() | {"quantization_config": quantization or None})
    )

    def share(name: str) -> float:
        if "embed_tokens" in name:
            return float(config.tie_word_embeddings)
        return float(config.num_experts_per_tok / config.num_local_experts) if ".experts." in name else 1

    return int(sum(tensor.nbytes * share(name) for name, tensor in tensors.items()))


def _logits_in_f32(model: Any, tokens: Tensor) -> Tensor:
    """A layer at a time, since the whole model may not fit."""
    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        module.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda module, inputs: (module.float(), inputs)[1])
        layer.register_forward_hook(lambda module, _, out: (module.bfloat16(), out)[1])
    logits: Tensor = model(tokens).logits
    return logits


@torch.no_grad()
def decode(label: str, settings: Settings, options: Options) -> Row:
    sizes, quantization = MODELS[settings["model"]]
    config, count = AutoConfig.for_model(**sizes, eos_token_id=None), int(settings["tokens"])
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    prompt = torch.randint(config.vocab_size, (int(settings["prompt"]),)).tolist()
    requests = [{"prompt": prompt, "max_new_tokens": _CHECKED_TOKENS, "logits": True}]
    requests += [{"prompt": prompt, "max_new_tokens": count}] * options.rounds
    with tempfile.TemporaryDirectory() as folder:
        weight_bytes = _save(model, quantization, Path(folder))
        torch.cuda.empty_cache()
        command = [
            str(options.find("engine")),
            folder,
            "--batch=1",
            f"--context={len(prompt) + count + _CHECKED_TOKENS}",
        ]
        printed = subprocess.check_output(command, input="\n".join(map(json.dumps, requests)), text=True)
    lines = [json.loads(line) for line in printed.splitlines()]
    checked = [line for line in lines if line["request"] == 0]
    rate = statistics.median(line["tokens_per_second"] for line in lines if "end" in line and line["request"] > 0)

    tokens = torch.tensor([prompt + [line["token"] for line in checked[:-1]]], device=DEVICE)
    ours, theirs = torch.tensor([line["logits"] for line in checked], device=DEVICE), model(tokens).logits
    exact = _logits_in_f32(model, tokens)[0, -len(checked) :]
    our_error, their_error = (float((x - exact).norm() / exact.norm()) for x in (ours, theirs[0, -len(checked) :]))
    note, failed = (
        f"{rate:.0f} tokens/s; transformers' error is {their_error:.1e}",
        not our_error <= MOST_ERROR * their_error,
    )
    return Row("generate", label, "the limit", 1e6 / rate, limit_microseconds(weight_bytes), our_error, note, failed)


def run(options: Options, report: Report) -> None:
    run_cases("generate", CASES, lambda _, label, settings: decode(label, settings, options), options, report)
