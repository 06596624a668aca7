"""kernels::Attention against cuDNN. A shape is batch x heads x length x head size, and x value size if that differs."""

from attention_tools import FORWARD_TUNING, against_cudnn, bind_forward
from method import Contest, normal, run_contests
from options import Options, sizes
from report import Report

_SHAPES = "16x16x1024x128,4x16x4096x128,1x16x16384x128,4x32x4096x64,4x16x4096x72,4x16x4096x80,4x16x4096x192x128"
_SHORT_SHAPES = "128x16x128x128,64x16x256x128,32x16x512x128"
_REST = f"dtype=bf16 group=1 {FORWARD_TUNING}"
CASES = {"full": f"shape={_SHAPES} {_REST}", "causal": f"shape={_SHAPES},{_SHORT_SHAPES} {_REST}"}


def _contest(is_causal: bool, shape: str, dtype: str, group: str, **tuning: str) -> Contest:
    batch, heads, length, *widths = sizes(shape)
    q = normal(batch, heads, length, widths[0], dtype=dtype)
    k, v = (normal(batch, heads // int(group), length, size, dtype=dtype) for size in (widths[0], widths[-1]))
    out = q.new_empty(batch, heads, length, widths[-1])
    return against_cudnn(bind_forward([q, k, v, out], causal=is_causal, **tuning), q, k, v, out, is_causal)


def full(**settings: str) -> Contest:
    return _contest(False, **settings)


def causal(**settings: str) -> Contest:
    return _contest(True, **settings)


def run(options: Options, report: Report) -> None:
    run_contests("attention", CASES, [full, causal], options, report)
