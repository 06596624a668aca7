"""kernels::Sample against PyTorch's sort and multinomial. A shape is rows x vocabulary.

The check is that the token is one which the filters keep; tests/pytorch tests the frequencies.
"""

import functools
import math

import torch
from torch import Tensor

import tilejit
from method import DEVICE, Contest, copies_for, normal, rotated, run_contests
from options import Options, sizes
from report import Report

_SHAPES = "shape=1x151936,64x151936"
CASES = {"greedy": _SHAPES, "top_k_and_p": f"{_SHAPES} top_k=50 top_p=0.9", "top_p_alone": f"{_SHAPES} top_p=0.9"}
_SPREAD = 3  # of the logits, at which some thousands of tokens have 90% of the mass


def _filtered(logits: Tensor, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """The logits from the largest down, with -inf for those that are cut, and their tokens."""
    values, tokens = logits.float().sort(descending=True)
    values = values.where(values >= values[:, top_k - 1, None], -math.inf)
    shares = values.softmax(-1)
    return values.where(shares.cumsum(-1) - shares < top_p, -math.inf), tokens


def _by_sorting(top_k: int, top_p: float, logits: Tensor) -> Tensor:
    values, tokens = _filtered(logits, top_k, top_p)
    # This is multinomial's own method, without its check on the host.
    return tokens.gather(1, (values.softmax(-1) / torch.empty_like(values).exponential_()).argmax(-1, keepdim=True))


def _contest(shape: str, top_k: int, top_p: float | None) -> Contest:
    rows, vocabulary = sizes(shape)
    logits = _SPREAD * normal(rows, vocabulary, dtype="bf16")
    tokens = torch.empty(rows, dtype=torch.int32, device=DEVICE)
    settings = {}
    if top_p is not None:
        settings = {"seeds": torch.arange(rows, device=DEVICE), "positions": torch.zeros_like(tokens)}
        settings |= {"top_k": torch.full_like(tokens, top_k), "top_p": torch.full((rows,), top_p, device=DEVICE)}
    operation = tilejit.Operation("sample_tokens")

    def launch(own: Tensor) -> None:
        operation(logits=own, tokens=tokens, **settings)

    launch(logits)
    kept = _filtered(logits, top_k, top_p or 1)[0]
    is_kept = logits.gather(1, tokens.long()[:, None])[:, 0] >= kept.nan_to_num(neginf=math.inf).amin(-1)
    if not is_kept.all():
        raise ValueError("a token was drawn that the filters cut")
    peer = functools.partial(torch.argmax, dim=-1) if top_p is None else functools.partial(_by_sorting, top_k, top_p)
    copies = copies_for(0, logits.nbytes)
    peers = {"PyTorch": rotated(peer, [logits], copies)}
    return Contest(rotated(launch, [logits], copies), peers, [], 0, logits.nbytes)


def greedy(shape: str) -> Contest:
    return _contest(shape, 1, None)


def top_k_and_p(shape: str, top_k: str, top_p: str) -> Contest:
    return _contest(shape, int(top_k), float(top_p))


def top_p_alone(shape: str, top_p: str) -> Contest:
    return _contest(shape, 0, float(top_p))


def run(options: Options, report: Report) -> None:
    run_contests("sampling", CASES, [greedy, top_k_and_p, top_p_alone], options, report)
