"""Plain programs of the kernel language, with fixed tiles and no tuning, against cuBLAS, cuDNN and a device copy."""

import torch
from torch import Tensor

import tilejit
from attention_tools import against_cudnn, cudnn_backward, eager, eager_gradients, hide_outside_band
from method import DTYPES, Contest, normal, run_contests
from options import Options, sizes
from report import Report

CASES = {
    "gemm_relu": "shape=4096x4096x4096,8192x8192x8192 tile=128x256x64 stages=4 threads=256 out=f16",
    "rms_resident": "shape=16384x4096 rows=2 dtype=bf16",
    "layer_norm": "shape=16384x4096 rows=2 dtype=bf16",
    "attention": "shape=4x16x4096x128 causal=no,yes",
    "attention_backward": "shape=4x16x4096x128 causal=no,yes",
    "mla": "shape=64x4096 heads=128",
}
EPS = 1e-5


def gemm_relu(shape: str, tile: str, stages: str, threads: str, out: str) -> Contest:
    m, n, k = sizes(shape)
    tiles = dict(zip(("tile_m", "tile_n", "tile_k"), sizes(tile), strict=True))
    kernel = tilejit.Function("gemm_relu", M=m, N=n, K=k, **tiles, stages=int(stages), threads=int(threads), out=out)
    a, b = normal(m, k, dtype="f16"), normal(k, n, dtype="f16")
    c, plain = a.new_empty((m, n), dtype=DTYPES[out]), a.new_empty((m, n))
    want = torch.relu(a.float() @ b.float())
    return Contest(
        kernel.bind(a, b, c), {"cuBLAS": lambda: torch.mm(a, b, out=plain)}, [(c, want)], flops=2 * m * n * k
    )


def rms_resident(shape: str, rows: str, dtype: str) -> Contest:
    m, n = sizes(shape)
    kernel = tilejit.Function("rms_resident", N=n, rows=int(rows), eps=EPS, dtype=dtype)
    x = normal(m, n, dtype=dtype)
    y = torch.empty_like(x)
    want = x.float() * torch.rsqrt(x.float().square().mean(1, keepdim=True) + EPS)
    return Contest(kernel.bind(x, y), {"device copy": lambda: y.copy_(x)}, [(y, want)], bytes_moved=2 * x.nbytes)


def layer_norm(shape: str, rows: str, dtype: str) -> Contest:
    m, n = sizes(shape)
    kernel = tilejit.Function("plain_layer_norm", M=m, N=n, rows=int(rows), eps=EPS, dtype=dtype)
    x, gamma, beta = normal(m, n, dtype=dtype), normal(n, dtype=dtype), normal(n, dtype=dtype)
    y, mean, rstd = torch.empty_like(x), x.new_empty(m, dtype=torch.float32), x.new_empty(m, dtype=torch.float32)
    want = torch.nn.functional.layer_norm(x.float(), (n,), gamma.float(), beta.float(), EPS)
    outputs = [(y, want), (mean, x.float().mean(1)), (rstd, torch.rsqrt(x.float().var(1, correction=0) + EPS))]
    launch = kernel.bind(x, gamma, beta, y, mean, rstd)
    return Contest(launch, {"device copy": lambda: y.copy_(x)}, outputs, bytes_moved=2 * x.nbytes)


def attention(shape: str, causal: str) -> Contest:
    sides = dict(zip("BHSD", sizes(shape), strict=True))
    is_causal = causal == "yes"
    kernel = tilejit.Function("plain_attention", **sides, causal=is_causal)
    q, k, v = (normal(*sides.values(), dtype="bf16") for _ in range(3))
    out = torch.empty_like(q)
    return against_cudnn(kernel.bind(q, k, v, out), q, k, v, out, is_causal)


def attention_backward(shape: str, causal: str) -> Contest:
    batch, heads, length, size = sizes(shape)
    is_causal = causal == "yes"
    q, k, v, d_out = (normal(batch, heads, length, size, dtype="bf16") for _ in range(4))
    out, log_sum_exp = eager(q, k, v, lambda scores, _batch, _head: hide_outside_band(scores, is_causal))
    inputs = [x.flatten(0, 1) for x in (q, k, v, out.bfloat16(), log_sum_exp, d_out)]
    wanted = eager_gradients(q, k, v, out.bfloat16(), d_out, is_causal)
    outputs = [(torch.empty_like(inputs[0]), want.flatten(0, 1)) for want in wanted]
    kernel = tilejit.Function("attention_backward_lesson", D=size, causal=is_causal)
    return Contest(
        kernel.bind(*inputs, *(gradient for gradient, _ in outputs)),
        {"cuDNN": cudnn_backward(q, k, v, d_out, is_causal)},
        outputs,
        flops=(5 if is_causal else 10) * q.numel() * length,
    )


def mla(shape: str, heads: str) -> Contest:
    batch, length = sizes(shape)
    key_size, value_size, page_size, scale = 576, 512, 64, 192**-0.5
    q, latent = normal(batch, int(heads), key_size, dtype="bf16"), normal(batch, length, key_size, dtype="bf16")
    table = torch.randperm(batch * length // page_size, device=q.device)
    cache = latent.view(-1, page_size, key_size)[table.argsort()]
    lengths, out = q.new_full((batch,), length, dtype=torch.int32), q.new_empty((*q.shape[:2], value_size))

    def unfused(queries: Tensor, keys: Tensor) -> Tensor:
        return (queries @ keys.mT * scale).softmax(2) @ keys[..., :value_size]

    kernel = tilejit.Function("mla_lesson", heads=int(heads), scale=scale)
    return Contest(
        kernel.bind(q, cache, table.view(batch, -1).int(), lengths, out),
        {"eager PyTorch": lambda: unfused(q, latent)},
        [(out, unfused(q.float(), latent.float()))],
        flops=2 * length * (q.numel() + out.numel()),
    )


def run(options: Options, report: Report) -> None:
    makers = (gemm_relu, rms_resident, layer_norm, attention, attention_backward, mla)
    run_contests("dsl", CASES, makers, options, report)
