"""kernels::Moe from the router's logits on. A shape is experts x top-k x hidden x width.

Up to 256 tokens it stands against the memory's limit for the chosen experts, and beyond that against torch._grouped_mm
with the rest under torch.compile.
"""

import functools

import torch
from torch import Tensor
from torch.nn.functional import silu

import tilejit
from method import DEVICE, Contest, Rotation, copies_for, error_of, normal, run_contests
from options import Options, sizes
from report import Report

CASES = {"moe": "shape=128x8x2048x768,8x2x4096x14336 tokens=1,16,256,4096,16384"}


def _layer(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int) -> Tensor:
    best, experts = logits.topk(top_k)
    ids, order = experts.flatten().sort()
    ends = torch.searchsorted(ids, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // top_k], gate_up.mT, ends).chunk(2, -1)
    results = torch._grouped_mm(silu(gate) * up, down.mT, ends)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    return (results[places].view(len(x), top_k, -1) * best.softmax(-1)[..., None]).sum(1).to(x.dtype)


def _exact(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int) -> Tensor:
    best, experts = logits.topk(top_k)
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in experts.unique().tolist():
        tokens, ranks = (experts == expert).nonzero(as_tuple=True)
        gate, up = (x[tokens].float() @ gate_up[expert].float().T).chunk(2, -1)
        out[tokens] += (silu(gate) * up) @ down[expert].float().T * best.softmax(-1)[tokens, ranks, None]
    return out


def moe(shape: str, tokens: str) -> Contest:
    (experts, top_k, hidden, width), count = sizes(shape), int(tokens)
    gate_up = normal(experts, 2 * width, hidden, dtype="bf16") * hidden**-0.5
    down = normal(experts, hidden, width, dtype="bf16") * width**-0.5
    x, logits = normal(count, hidden, dtype="bf16"), normal(count, experts, dtype="f32")
    out, want = torch.empty_like(x), _exact(x, logits, gate_up, down, top_k)
    weights = {"gate": gate_up[:, :width], "up": gate_up[:, width:], "down": down}
    layer = functools.partial(tilejit.Operation("moe"), x=x, out=out, **weights, top_k=top_k)
    tolerance = 1.2 * error_of(_layer(x, logits, gate_up, down, top_k), want)
    if count > 256:
        compiled = torch.compile(_layer, dynamic=False)
        peers = {"torch.compile": lambda: compiled(x, logits, gate_up, down, top_k)}
        flops = 6 * count * top_k * hidden * width
        return Contest(functools.partial(layer, logits=logits), peers, [(out, want)], flops, 0, tolerance, "prefill")

    ranking = logits.argsort(descending=True)
    moved = len(ranking[:, :top_k].unique()) * (gate_up[0].nbytes + down[0].nbytes) + 2 * x.nbytes
    # Each turn of a rotation moves the choices on to other experts.
    shuffle = torch.randperm(experts, device=DEVICE) if count > 1 else ranking[0]
    turns = [torch.empty_like(logits).index_copy(1, shuffle.roll(-turn * top_k), logits[:, shuffle])
             for turn in range(copies_for(0, moved))]  # fmt: skip
    launches = [functools.partial(layer, logits=own) for own in turns]
    ours = Rotation(launches) if turns else functools.partial(layer, logits=logits)
    return Contest(ours, {}, [(out, want)], 0, moved, tolerance, "decode")


def run(options: Options, report: Report) -> None:
    run_contests("moe", CASES, [moe], options, report)
