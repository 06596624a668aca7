"""From logits to tokens."""

from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._dispatch import is_unobserved, require_plain

_INPUTS = [
    *("temperature", "top_k", "top_p", "min_p", "seeds", "positions", "bias", "allowed", "history", "prompt"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty", "drafts", "draft_probs", "row_starts"),
]
_SAMPLE = PositionalOperation("sample_tokens", ["tokens", "accepted", "logits", *_INPUTS])
_LOG_PROBS = PositionalOperation("log_probs", ["logits", "tokens", "log_probs", "top_tokens", "top_log_probs"])


def _tokens_and_counts(logits: Tensor, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
    row_starts = inputs[-1]
    batch = 0 if row_starts is None else torch.sym_max(row_starts.numel() - 1, 0)
    return logits.new_empty(logits.shape[:1], dtype=torch.int32), logits.new_empty(batch, dtype=torch.int32)


def _launch_sample(logits: Tensor, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
    tokens, accepted = _tokens_and_counts(logits, *inputs)
    _SAMPLE(tokens, None if inputs[-1] is None else accepted, logits, *inputs)
    return tokens, accepted


_sample = torch.library.custom_op(
    "tilejit::sample",
    _launch_sample,
    mutates_args=(),
    schema=f"(Tensor logits, {', '.join(f'Tensor? {name}' for name in _INPUTS)}) -> (Tensor, Tensor)",
)
_sample.register_fake(_tokens_and_counts)


def sample(
    logits: Tensor,
    *,
    temperature: Tensor | float | None = None,
    top_k: Tensor | int | None = None,
    top_p: Tensor | float | None = None,
    min_p: Tensor | float | None = None,
    seeds: Tensor | None = None,
    positions: Tensor | int | None = None,
    bias: Tensor | None = None,
    allowed: Tensor | None = None,
    history: Tensor | None = None,
    prompt: Tensor | None = None,
    repetition_penalty: Tensor | float | None = None,
    frequency_penalty: Tensor | float | None = None,
    presence_penalty: Tensor | float | None = None,
    drafts: Tensor | None = None,
    draft_probs: Tensor | None = None,
    row_starts: Tensor | None = None,
) -> Any:
    """An int32 token for each row of `logits`: greedy without `seeds`, and -1 for a row that has none to give.

    With `row_starts`, the result is a pair: those, and the number of each sequence's drafts that were accepted.
    """

    def setting(value: Any, dtype: torch.dtype = torch.float32) -> Any:
        if not isinstance(value, int | float):
            return value
        return logits.new_full((1,), value, dtype=dtype if isinstance(value, int) else torch.float32)

    inputs = (
        *(setting(temperature), setting(top_k, torch.int32), setting(top_p), setting(min_p)),
        *(seeds, setting(positions, torch.int32), bias, allowed, history, prompt),
        *(setting(repetition_penalty), setting(frequency_penalty), setting(presence_penalty)),
        *(drafts, draft_probs, row_starts),
    )
    if is_unobserved(logits, *inputs):
        tokens, accepted = _launch_sample(logits, *inputs)
    else:
        require_plain("sample", logits=logits, **dict(zip(_INPUTS, inputs, strict=True)))
        tokens, accepted = _sample(logits, *inputs)
    return tokens if row_starts is None else (tokens, accepted)


def _empty_log_probs(logits: Tensor, tokens: Tensor, top: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = logits.shape[:1]
    best = logits.new_empty((*rows, top), dtype=torch.int32)
    return logits.new_empty(rows, dtype=torch.float32), best, torch.empty_like(best, dtype=torch.float32)


def _launch_log_probs(logits: Tensor, tokens: Tensor, top: int) -> tuple[Tensor, Tensor, Tensor]:
    results = _empty_log_probs(logits, tokens, top)
    _LOG_PROBS(logits, tokens, *results)
    return results


_log_probs = torch.library.custom_op("tilejit::log_probs", _launch_log_probs, mutates_args=())
_log_probs.register_fake(_empty_log_probs)


def log_probs(logits: Tensor, tokens: Tensor, top: int = 0) -> Any:
    """`logits.log_softmax(-1)` at each row's token. With `top`, also so many of the likeliest tokens, and theirs."""
    if is_unobserved(logits, tokens):
        results = _launch_log_probs(logits, tokens, top)
    else:
        require_plain("log_probs", logits=logits, tokens=tokens)
        results = _log_probs(logits, tokens, top)
    return results if top else results[0]
