"""samples/engine on random weights of a real model's sizes: decoding against the memory's limit, and a prefill against
compiled PyTorch.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time

import torch

from engine_tools import SavedModel, saved_model
from method import DEVICE, limit_microseconds, medians, run_cases
from options import Options, Settings
from report import Report, Row

CASES = {
    "decode": "model=1b,int4,oss,8b prompt=128 tokens=128 transformers=yes",
    "batch": "model=8b sequences=64 median=1000 tokens=128",
    "prefill": "model=8b prompt=4096",
    "sealed_start": "model=8b prompt=128",
}
MOST_ERROR = 1.5
_STEP_TOKENS = 4096
_SPARE_TOKENS = 16


def _judged(row: Row, errors: tuple[float, float]) -> Row:
    row.error, their_error = errors
    row.note += f"; transformers' error is {their_error:.1e}"
    row.failed = not row.error <= MOST_ERROR * their_error
    return row


def _transformers_rate(saved: SavedModel, prompt: list[int], count: int) -> float:
    """With a static cache, `generate` compiles its decode step into a CUDA graph. The weights are bf16."""

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        saved.model.generate(
            torch.tensor([prompt], device=DEVICE), max_new_tokens=tokens, cache_implementation="static"
        )
        torch.cuda.synchronize()
        return time.perf_counter() - start

    torch.compiler.reset()
    whole = min(seconds(count) for _ in range(3))
    return (count - 1) / (whole - seconds(1))


def decode(saved: SavedModel, label: str, settings: Settings, options: Options) -> Row:
    prompt, count = saved.prompt(int(settings["prompt"])), int(settings["tokens"])
    requests = [saved.checked_request(prompt), *[{"prompt": prompt, "max_new_tokens": count}] * options.rounds]
    lines = saved.run(requests, batch=1, context=len(prompt) + count + _SPARE_TOKENS)
    rate = statistics.median(line["tokens_per_second"] for line in lines if "end" in line and line["request"] > 0)
    errors, note = saved.errors(prompt, lines), f"{rate:.0f} tokens/s"
    if settings["transformers"] == "yes":
        note += f", against {_transformers_rate(saved, prompt, count):.0f} by compiled transformers"
    limit = limit_microseconds(saved.token_bytes)
    return _judged(Row("generate", label, "the limit", 1e6 / rate, limit, note=note), errors)


def batch(saved: SavedModel, label: str, settings: Settings, _options: Options) -> Row:
    """The last sequence is timed. It starts when all prompts are in the cache, and the others outlast it."""
    factors, count = torch.randn(int(settings["sequences"])).exp().tolist(), int(settings["tokens"])
    lengths = [max(round(int(settings["median"]) * factor), 1) for factor in factors]
    longer = count + 2 * -(-sum(lengths) // _STEP_TOKENS)
    requests = [{"prompt": saved.prompt(length), "max_new_tokens": longer} for length in lengths]
    requests[-1]["max_new_tokens"] = count
    checked = saved.prompt(_SPARE_TOKENS)
    room = [length + longer + _SPARE_TOKENS for length in lengths]
    limits = {"batch": len(lengths), "context": max(room), "cache_tokens": sum(room), "step_tokens": _STEP_TOKENS}
    # The checked request would take the timed one's place, so it has a run of its own.
    errors = saved.errors(checked, saved.run([saved.checked_request(checked)], **limits))
    lines = saved.run(requests, **limits)
    rate = next(line["tokens_per_second"] for line in lines if "end" in line and line["request"] == len(lengths) - 1)
    limit = limit_microseconds(saved.token_bytes + saved.cache_bytes(sum(lengths) + len(lengths) * count / 2))
    beyond = saved.engine_bytes - saved.weight_bytes - saved.cache_bytes(sum(room))
    note = f"{rate * len(lengths):.0f} tokens/s; {beyond / 1e9:.2f} GB beyond the weights and the cache"
    return _judged(Row("generate", label, "the limit", 1e6 / rate, limit, note=note), errors)


def prefill(saved: SavedModel, label: str, settings: Settings, options: Options) -> Row:
    prompt = saved.prompt(int(settings["prompt"]))
    requests = [saved.checked_request(prompt), *[{"prompt": prompt, "max_new_tokens": 1}] * (2 * options.rounds + 1)]
    lines = saved.run(requests, batch=1, context=len(prompt) + _SPARE_TOKENS, step_tokens=_STEP_TOKENS)
    ends = [line["first_token_seconds"] for line in lines if "end" in line][-options.rounds - 1 :]
    ours_us = 1e6 * statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
    errors, tokens = saved.errors(prompt, lines), torch.tensor([prompt], device=DEVICE)
    for layer in saved.model.model.layers:
        layer.compile()
    (peer_us,) = medians([lambda: saved.model(tokens, logits_to_keep=1, use_cache=False)], 1)
    note = f"{len(prompt) * 1e6 / ours_us:.0f} tokens/s"
    return _judged(Row("generate", label, "torch.compile", ours_us, peer_us, note=note), errors)


def sealed_start(saved: SavedModel, label: str, settings: Settings, options: Options) -> Row:
    """From the start of a process without NVRTC to its first token, less the loading of the weights."""
    prompt = saved.prompt(int(settings["prompt"]))
    request = json.dumps({"prompt": prompt, "max_new_tokens": 2})
    command = [*saved.command, "--batch=1", f"--context={2 * len(prompt) + _SPARE_TOKENS}"]
    with tempfile.TemporaryDirectory() as folder:
        recording, bundle = f"{folder}/recording.jsonl", f"{folder}/model.tjb"
        recorded = os.environ | {"TILEJIT_RECORD": recording}
        subprocess.run(command, input=request, text=True, capture_output=True, check=True, env=recorded)
        plugin = str(options.find("libengine_kernels.so"))
        warm = [str(options.find("tilejit")), "warm", recording, "--plugin", plugin, "--bundle", bundle, "--quiet"]
        subprocess.run(warm, check=True)
        sealed = os.environ | {"TILEJIT_BUNDLE": bundle, "TILEJIT_SEALED": "1", "TILEJIT_NVRTC": "/nonexistent"}
        pipe, start = subprocess.PIPE, time.perf_counter()
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, env=sealed) as run:
            assert run.stdin and run.stdout
            with run.stdin:
                run.stdin.write(request)
            lines = [(line, time.perf_counter() - start) for line in run.stdout]
    opened, loaded, answered = (
        next(seconds for line, seconds in lines if line.startswith(words)) for words in ("Running", "The weights", "{")
    )
    note = f"{opened:.2f} s to open the GPU, and {answered - loaded:.2f} s from the weights to the first token"
    return Row("generate", label, ours_us=1e6 * (opened + answered - loaded), note=note)


def run(options: Options, report: Report) -> None:
    kept: dict[str, SavedModel] = {}  # the last one, since making a model takes longer than timing it

    def row_of(name: str, label: str, settings: Settings) -> Row:
        model = settings["model"]
        if model not in kept:
            kept.clear()
            folders.close()
            kept[model] = folders.enter_context(saved_model(model, options))
        torch.manual_seed(0)
        cases = {"decode": decode, "batch": batch, "prefill": prefill, "sealed_start": sealed_start}
        row = cases[name](kept[model], label, settings, options)
        row.case += f" [{model if name == 'decode' else name}]"
        return row

    with contextlib.ExitStack() as folders:
        run_cases("generate", CASES, row_of, options, report)
