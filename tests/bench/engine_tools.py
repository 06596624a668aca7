"""Runs samples/engine on random weights of a real model's sizes."""

import contextlib
import dataclasses
import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from method import DEVICE
from model_checkpoints import quantize
from options import Options

Line = dict[str, Any]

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


@dataclasses.dataclass
class SavedModel:
    model: Any  # transformers' own, with the weights that the checkpoint stands for
    command: list[str]
    weight_bytes: int
    token_bytes: int  # the weights that one token reads
    engine_bytes: int = 0  # the GPU memory of the last run

    def prompt(self, length: int) -> list[int]:
        return torch.randint(self.model.config.vocab_size, (length,)).tolist()

    def cache_bytes(self, tokens: float) -> int:
        config = self.model.config
        return int(tokens * config.num_hidden_layers * 2 * config.num_key_value_heads * config.head_dim * 2)

    def run(self, requests: Sequence[Line], **limits: int) -> list[Line]:
        torch.cuda.empty_cache()
        free_before = torch.cuda.mem_get_info()[0]
        command = self.command + [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
        lines: list[Line] = []
        self.engine_bytes = 0
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine:
            assert engine.stdin and engine.stdout
            with engine.stdin:
                engine.stdin.write("\n".join(map(json.dumps, requests)))
            for line in map(json.loads, engine.stdout):
                lines.append(line)
                if "end" in line:
                    self.engine_bytes = max(self.engine_bytes, free_before - torch.cuda.mem_get_info()[0])
        if engine.returncode != 0:
            raise subprocess.CalledProcessError(engine.returncode, command)
        return lines

    @staticmethod
    def checked_request(prompt: list[int]) -> Line:
        return {"prompt": prompt, "max_new_tokens": _CHECKED_TOKENS, "logits": True}

    def errors(self, prompt: list[int], lines: Sequence[Line]) -> tuple[float, float]:
        """Of the logits that `checked_request` got, and of transformers' in bf16, against transformers' in f32."""
        checked = [line for line in lines if "logits" in line]
        tokens = torch.tensor([prompt + [line["token"] for line in checked[:-1]]], device=DEVICE)
        ours = torch.tensor([line["logits"] for line in checked], device=DEVICE)

        def logits() -> Tensor:
            rows: Tensor = self.model(tokens, logits_to_keep=len(checked), use_cache=False).logits[0]
            return rows

        theirs = logits()
        with _in_f32(self.model):
            exact = logits()
        return float((ours - exact).norm() / exact.norm()), float((theirs - exact).norm() / exact.norm())


@contextlib.contextmanager
def _in_f32(model: Any) -> Iterator[None]:
    """A layer at a time, since the whole model may not fit."""
    with contextlib.ExitStack() as stack:
        for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
            stack.callback(module.float().bfloat16)
        for layer in model.model.layers:
            stack.enter_context(layer.register_forward_pre_hook(lambda module, inputs: (module.float(), inputs)[1]))
            stack.enter_context(layer.register_forward_hook(lambda module, _, out: (module.bfloat16(), out)[1]))
        yield


def _save(model: Any, quantization: dict[str, Any], folder: Path) -> tuple[int, int]:
    """Gives the bytes of all weights, and of those that a token reads."""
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

    sizes = {name: tensor.nbytes for name, tensor in tensors.items()}
    return sum(sizes.values()), int(sum(size * share(name) for name, size in sizes.items()))


@contextlib.contextmanager
def saved_model(name: str, options: Options) -> Iterator[SavedModel]:
    sizes, quantization = MODELS[name]
    config = AutoConfig.for_model(**sizes, eos_token_id=None, max_position_embeddings=131072)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        with torch.device(DEVICE):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
        yield SavedModel(model, [str(options.find("engine")), folder], *_save(model, quantization, Path(folder)))
