"""Attention scheduled by hand, in the two ways of the lessons, beside the compiler's schedule of a plain loop."""

import torch

import tilejit
from method import Contest, measure, normal, run_cases
from options import Options, Settings
from report import Report, Row

CASES = {"attention_by_roles": "shape=4x16x4096x128", "ping-pong": "shape=4x16x4096x128"}


def by_hand(case: str, shape: str) -> Contest:
    sizes = dict(zip("BHSD", map(int, shape.split("x")), strict=True))
    batch, heads, length, dim = sizes.values()
    q, k, v = (normal(batch, heads, length, dim, dtype="bf16") for _ in range(3))
    ours, theirs = torch.empty_like(q), torch.empty_like(q)
    want = torch.stack(
        [torch.softmax(q[b].float() @ k[b].float().mT / dim**0.5, -1) @ v[b].float() for b in range(batch)]
    )
    if case == "ping-pong":
        by_roles = tilejit.Function("ping_pong", **sizes, slots=2)
    else:
        blocks = torch.cuda.get_device_properties(q.device).multi_processor_count
        by_roles = tilejit.Function("attention_by_roles", **sizes, blocks=blocks)
    automatic = tilejit.Function("plain_attention", **sizes, causal=False)
    return Contest(
        by_roles.bind(q, k, v, ours),
        {"automatic schedule": automatic.bind(q, k, v, theirs)},
        [(ours, want)],
        flops=4 * batch * heads * length * length * dim,
    )


def run(options: Options, report: Report) -> None:
    def row_of(case: str, label: str, settings: Settings) -> Row:
        return measure("roles", label, by_hand(case, **settings), options.rounds)

    run_cases("roles", CASES, row_of, options, report)
