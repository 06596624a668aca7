"""A training step of a Llama with f32 weights under autocast, compiled, with and without tilejit.transformers."""

import copy
import functools
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from method import DEVICE, medians, run_cases
from options import Options, Settings
from report import Report, Row
from tilejit.transformers import move_layers

CASES = {"step": "model=llama-3-8b-4-layers tokens=4096"}
MOST_ERROR = 1.2


def _step(model: nn.Module, tokens: Tensor, is_mixed: bool = True) -> tuple[Tensor, ...]:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=is_mixed):
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    return torch.autograd.grad(loss, list(model.parameters()))


def _error(gradients: tuple[Tensor, ...], exact: tuple[Tensor, ...]) -> float:
    """The mean of the parameters' relative errors."""
    return sum(float((own - want).norm() / want.norm()) for own, want in zip(gradients, exact, strict=True)) / len(
        exact
    )


def _peak_gigabytes(model: nn.Module, tokens: Tensor) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    _step(model, tokens)
    return (torch.cuda.max_memory_allocated() - before) / 1e9


def step(label: str, settings: Settings, rounds: int) -> Row:
    config = AutoConfig.from_pretrained(Path(__file__).resolve().parents[3] / f"samples/llama/{settings['model']}.json")
    with torch.device(DEVICE):
        plain = AutoModelForCausalLM.from_config(config, dtype=torch.float32)  # type: ignore[no-untyped-call]
        tokens = torch.randint(config.vocab_size, (1, int(settings["tokens"])))
    moved = copy.deepcopy(plain)
    moved.set_attn_implementation("tilejit")
    move_layers(moved)
    exact = _step(plain, tokens, is_mixed=False)
    sides = [torch.compile(model) for model in (moved, plain)]
    our_error, their_error = (_error(_step(side, tokens), exact) for side in sides)
    our_peak, their_peak = (_peak_gigabytes(side, tokens) for side in sides)
    ours_us, peer_us = medians([functools.partial(_step, side, tokens) for side in sides], rounds)
    note = f"a peak of {our_peak:.2f} GB against {their_peak:.2f}; the peer's error is {their_error:.1e}"
    failed = not our_error <= MOST_ERROR * their_error
    return Row("training", label, "torch.compile", ours_us, peer_us, our_error, note=note, failed=failed)


def run(options: Options, report: Report) -> None:
    run_cases("training", CASES, lambda _, label, settings: step(label, settings, options.rounds), options, report)
