"""What the attention suites share: our launches, the f32 reference and cuDNN."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilejit
from method import DTYPES, Contest, Launch
from options import sizes

# Settings that leave each choice to the library.
FORWARD_TUNING = "tile=auto stages=0 schedule=automatic"
DECODE_TUNING = "tile_keys=0 stages=0 blocks=0"
_SCHEDULES = ["automatic", "plain", "persistent", "paired"]
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# Takes one head's scores [queries, keys], its batch and its number. A hidden score is -inf.
ScoreRule = Callable[[Tensor, int, int], Tensor]


def _head_parameters(q: Tensor, key_heads: int, scale: float) -> dict[str, int | float | str]:
    dtype = _DTYPE_NAMES[q.dtype]
    return {"dtype": dtype, "heads": q.shape[1], "key_heads": key_heads, "head_size": q.shape[-1], "scale": scale}


def bind_forward(
    tensors: Sequence[Tensor],
    *more: object,
    kernel: str = "attention",
    causal: bool = False,
    window: int = 0,
    scale: float = 0.0,
    log_sum_exp: bool = False,
    tile: str = "auto",
    stages: str = "0",
    schedule: str = "automatic",
) -> Launch:
    """`tensors` are q, k, v and out."""
    q, k, v, _ = tensors
    tile_queries, tile_keys = (0, 0) if tile == "auto" else sizes(tile)
    function = tilejit.Function(
        kernel,
        **_head_parameters(q, k.shape[1], scale),
        value_size=v.shape[-1],
        causal=causal,
        window=window,
        packed=q.dim() == 3,
        log_sum_exp=log_sum_exp,
        tile_queries=tile_queries,
        tile_keys=tile_keys,
        stages=int(stages),
        schedule=_SCHEDULES.index(schedule),
    )
    return function.bind(*tensors, *more)


def bind_decode(
    tensors: Sequence[Tensor],
    *more: object,
    kernel: str = "paged_decode",
    log_sum_exp: bool = False,
    tile_keys: str = "0",
    stages: str = "0",
    blocks: str = "0",
) -> Launch:
    """`tensors` are q, k, v, block_table, lengths and out."""
    q, k, *_ = tensors
    function = tilejit.Function(
        kernel,
        **_head_parameters(q, k.shape[2], 0.0),
        page_size=k.shape[1],
        log_sum_exp=log_sum_exp,
        tile_keys=int(tile_keys),
        stages=int(stages),
        blocks=int(blocks),
    )
    return function.bind(*tensors, *more)


def to_pages(k: Tensor, v: Tensor, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Scatters keys and values [batch, heads, keys, size] over pages in random order, and gives the block table too."""
    batch, heads, keys, size = k.shape
    table = torch.randperm(batch * keys // page_size, device=k.device)
    order = table.argsort()
    k_pages, v_pages = (x.transpose(1, 2).reshape(-1, page_size, heads, size)[order].contiguous() for x in (k, v))
    return k_pages, v_pages, table.view(batch, -1).int()


def distances(scores: Tensor) -> Tensor:
    """How far each key lies before its query's own."""
    queries, keys = scores.shape
    return torch.arange(keys - queries, keys, device=scores.device)[:, None] - torch.arange(keys, device=scores.device)


def hide_outside_band(scores: Tensor, causal: bool, window: int = 0) -> Tensor:
    if causal:
        scores = scores.masked_fill(distances(scores) < 0, -math.inf)
    return scores.masked_fill(distances(scores).abs() >= window, -math.inf) if window else scores


def eager(
    q: Tensor, k: Tensor, v: Tensor, rule: ScoreRule, scale: float = 0.0, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    """The output and log-sum-exp of [batch, heads, rows, size] tensors, a head at a time. In f32, the reference."""
    out, log_sum_exp = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=dtype), q.new_empty(q.shape[:-1], dtype=dtype)
    group = q.shape[1] // k.shape[1]
    for batch in range(q.shape[0]):
        for head in range(q.shape[1]):
            keys, values = k[batch, head // group].to(dtype), v[batch, head // group].to(dtype)
            scores = rule(q[batch, head].to(dtype) @ keys.T * (scale or q.shape[-1] ** -0.5), batch, head)
            out[batch, head] = scores.softmax(1).nan_to_num() @ values
            log_sum_exp[batch, head] = scores.logsumexp(1)
    return out, log_sum_exp


def cudnn_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def eager_gradients(q: Tensor, k: Tensor, v: Tensor, out: Tensor, of_out: Tensor, causal: bool) -> list[Tensor]:
    """In f32, from the kernel's own inputs: rounding the forward's result alone moves dQ by 1e-2."""
    of_q, of_k, of_v = (torch.zeros_like(x, dtype=torch.float32) for x in (q, k, v))
    group, scale = q.shape[1] // k.shape[1], q.shape[-1] ** -0.5
    for batch in range(q.shape[0]):
        for head in range(q.shape[1]):
            queries, result, of_result = (x[batch, head].float() for x in (q, out, of_out))
            keys, values = (x[batch, head // group].float() for x in (k, v))
            weights = hide_outside_band(queries @ keys.T * scale, causal).softmax(1)
            of_scores = weights * (of_result @ values.T - (result * of_result).sum(1, keepdim=True)) * scale
            of_q[batch, head] = of_scores @ keys
            of_k[batch, head // group] += of_scores.T @ queries
            of_v[batch, head // group] += weights.T @ of_result
    return [of_q, of_k, of_v]


def cudnn_backward(q: Tensor, k: Tensor, v: Tensor, of_out: Tensor, causal: bool) -> Launch:
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    out = cudnn_attention(leaves[0], leaves[1], leaves[2], causal)
    return lambda: torch.autograd.grad(out, leaves, of_out, retain_graph=True)


def against_cudnn(ours: Launch, q: Tensor, k: Tensor, v: Tensor, out: Tensor, causal: bool) -> Contest:
    want, _ = eager(q, k, v, lambda scores, _batch, _head: hide_outside_band(scores, causal))
    peers = {"cuDNN": lambda: cudnn_attention(q, k, v, causal)}
    return Contest(ours, peers, [(out, want)], flops=(1 if causal else 2) * (q.numel() + out.numel()) * k.shape[2])
