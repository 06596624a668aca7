"""kernels::AttentionBackward, all its kernels, against cuDNN. A shape is batch x heads x length x head size."""

import torch

import tilejit
from attention_tools import cudnn_backward, eager, eager_gradients, hide_outside_band
from method import Contest, normal, run_contests
from options import Options, sizes
from report import Report

_SHAPES = "shape=16x16x1024x128,4x16x4096x128,1x16x16384x128,4x32x4096x64,2x16x4096x256 dtype=bf16 group=1,4"
CASES = {"full": _SHAPES, "causal": _SHAPES, "deterministic": f"{_SHAPES} causal=no,yes"}


def _contest(shape: str, dtype: str, group: str, is_causal: bool, is_deterministic: bool = False) -> Contest:
    batch, heads, length, size = sizes(shape)
    q, of_out = (normal(batch, heads, length, size, dtype=dtype) for _ in range(2))
    k, v = (normal(batch, heads // int(group), length, size, dtype=dtype) for _ in range(2))
    exact, logs = eager(q, k, v, lambda scores, _batch, _head: hide_outside_band(scores, is_causal))
    out = exact.to(q.dtype)
    wanted = eager_gradients(q, k, v, out, of_out, is_causal)
    of_q, of_k, of_v = map(torch.empty_like, (q, k, v))
    forward = {"q": q, "k": k, "v": v, "out": out, "log_sum_exp": logs, "causal": is_causal}
    gradients = {"out_gradient": of_out, "q_gradient": of_q, "k_gradient": of_k, "v_gradient": of_v}
    operation = tilejit.Operation("attention_backward")

    def default() -> object:
        return operation(**forward, **gradients)

    return Contest(
        lambda: operation(**forward, **gradients, deterministic=is_deterministic),
        {"the default": default} if is_deterministic else {"cuDNN": cudnn_backward(q, k, v, of_out, is_causal)},
        list(zip((of_q, of_k, of_v), wanted, strict=True)),
        flops=(5 if is_causal else 10) * q.numel() * length,
        tolerance=1e-2 * int(group) ** 0.5,  # A KV head sums its group's rounding errors.
        tag="deterministic" if is_deterministic else "default",
    )


def full(shape: str, dtype: str, group: str) -> Contest:
    return _contest(shape, dtype, group, False)


def causal(shape: str, dtype: str, group: str) -> Contest:
    return _contest(shape, dtype, group, True)


def deterministic(shape: str, dtype: str, group: str, causal: str) -> Contest:
    return _contest(shape, dtype, group, causal == "yes", True)


def run(options: Options, report: Report) -> None:
    run_contests("attention-backward", CASES, [full, causal, deterministic], options, report)
