"""samples/llama against the same Hugging Face model in eager PyTorch: a prefill, and `generate` without a graph."""

import copy
import dataclasses
import functools
import sys
import time
from pathlib import Path

import torch
from transformers import LlamaForCausalLM

import tilejit
from method import DEVICE, medians, run_cases
from options import Options, Settings
from report import Report, Row
from turns import steady_medians

SAMPLE = Path(__file__).resolve().parents[3] / "samples/llama"
sys.path.insert(0, str(SAMPLE))
from llama import MOST_ERROR, error_of, load  # noqa: E402
from llama_layers import move_to_tilejit  # noqa: E402

# `logits` says which tokens get them: a server needs only the last one's.
CASES = {"prefill": "tokens=4096 logits=all,last compile=yes", "generate": "prompt=128 tokens=64"}


@dataclasses.dataclass
class Models:
    exact: LlamaForCausalLM
    eager: LlamaForCausalLM
    ours: LlamaForCausalLM


@functools.cache
def models() -> Models:
    exact, eager = (load(str(SAMPLE / "llama-3-8b-4-layers.json"), DEVICE, t) for t in (torch.float32, torch.bfloat16))
    return Models(exact, eager, move_to_tilejit(copy.deepcopy(eager)))


@torch.no_grad()
def prefill(label: str, settings: Settings, rounds: int) -> Row:
    exact, eager, ours = vars(models()).values()
    tokens = torch.randint(eager.config.vocab_size, (1, int(settings["tokens"])), device=DEVICE)

    def logits(model: torch.nn.Module) -> torch.Tensor:
        return model(tokens, logits_to_keep={"all": 0, "last": 1}[settings["logits"]]).logits

    want = logits(exact)
    our_error, their_error = error_of(logits(ours), want), error_of(logits(eager), want)
    sides = [ours, eager, *([torch.compile(eager)] if settings["compile"] == "yes" else [])]
    ours_us, eager_us, *compiled = medians([functools.partial(logits, side) for side in sides], rounds)
    note = "".join(f"torch.compile takes {us:.0f} us; " for us in compiled) + f"eager's error is {their_error:.1e}"
    failed = not our_error <= MOST_ERROR * their_error
    return Row("llama", label, "eager PyTorch", ours_us, eager_us, our_error, note=note, failed=failed)


@torch.no_grad()
def generate(label: str, settings: Settings, rounds: int) -> Row:
    """At batch 1 the host is the limit, so this is the wall clock's time for a token."""
    exact, eager = (load(str(SAMPLE / "llama-3.2-1b.json"), DEVICE, t) for t in (torch.float32, torch.bfloat16))
    ours, count = move_to_tilejit(copy.deepcopy(eager)), int(settings["tokens"])
    prompt = torch.randint(eager.config.vocab_size, (1, int(settings["prompt"])), device=DEVICE)
    our_error, their_error = (error_of(model(prompt).logits, exact(prompt).logits) for model in (ours, eager))

    def turn(model: LlamaForCausalLM) -> list[float]:
        start = time.perf_counter()
        model.generate(prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count, pad_token_id=0).cpu()
        return [(time.perf_counter() - start) / count * 1e6]

    ours_us, eager_us = steady_medians([functools.partial(turn, model) for model in (ours, eager)], min(rounds, 3))
    note, failed = f"{1e6 / ours_us:.0f} tokens/s", not our_error <= MOST_ERROR * their_error
    return Row("llama", label, "eager PyTorch", ours_us, eager_us, our_error, note=note, failed=failed)


def run(options: Options, report: Report) -> None:
    tilejit.load_plugin(options.find("librotary.so"))

    def row_of(name: str, label: str, settings: Settings) -> Row:
        return {"prefill": prefill, "generate": generate}[name](label, settings, options.rounds)

    run_cases("llama", CASES, row_of, options, report)
    models.cache_clear()
