"""PyTorch's own samples for the matching operators. Each is right, or uses what the manual lists as absent."""

import collections
import importlib.util
import sys

import rig

import torch

import tilejit.torch as tj

if importlib.util.find_spec("expecttest") is None:
    print("PyTorch's samples need expecttest; ./run pytorch installs it.")
    sys.exit(rig.SKIPPED)
from torch.testing._internal.common_methods_invocations import op_db


class AbsentError(Exception):
    pass


def require(is_there, what):
    if not is_there:
        raise AbsentError(what)


def linear(x, weight, bias=None):
    require(weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]), "a bias that isn't a vector")
    return tj.gemm(x, weight.T, bias=bias)


def along_the_last(norm):
    def call(x, shape, *vectors, **options):
        require((options.get("eps") or 0) >= 0, "a negative eps")
        vectors += tuple(options.pop(name) for name in ("weight", "bias") if name in options)
        flat = [each.flatten() if isinstance(each, torch.Tensor) else each for each in vectors]
        return norm(x.flatten(-len(shape)), *flat, **options).view(x.shape)

    return call


def rms_norm(x, weight=None, eps=None):
    return tj.rms_norm(x, weight, torch.finfo(x.dtype).eps if eps is None else eps)


def softmax(x, dim, dtype=None):
    require(x.ndim > 0, "a scalar")
    require(x.shape[dim] > 0, "rows of no elements")
    return tj.softmax(x.to(dtype or x.dtype).movedim(dim, -1)).movedim(-1, dim)


def attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=False, enable_gqa=False):
    require(dropout_p == 0, "dropout")
    require(attn_mask is None or attn_mask.dtype == torch.bool, "an additive mask")
    require(q.shape[-1] % 8 == v.shape[-1] % 8 == 0 and v.shape[-1] <= q.shape[-1], "this head size")
    if is_causal:  # PyTorch aligns it with the first key.
        attn_mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
    return tj.attention(q, k, v, mask=attn_mask if attn_mask is None else attn_mask[(None,) * (4 - attn_mask.ndim)])


def in_four_dimensions(attend):
    """Only so does PyTorch run flash attention, whose gradients start from the rounded result as ours do."""

    def call(*qkv, **options):
        batch = torch.broadcast_shapes(*(x.shape[:-3] for x in qkv))
        out = attend(*(x.expand(*(batch or [1]), -1, -1, -1) for x in qkv), **options)
        return out if batch else out[0]

    return call


OURS = {
    "matmul": tj.gemm,
    "mm": tj.gemm,
    "bmm": tj.gemm,
    "nn.functional.linear": linear,
    "nn.functional.layer_norm": along_the_last(tj.layer_norm),
    "nn.functional.rms_norm": along_the_last(rms_norm),
    "softmax": softmax,
    "nn.functional.scaled_dot_product_attention": attention,
}


class SamplesTest(rig.Test):
    def check(self, info, sample):
        def run(function, convert):
            given = sample.transform(
                lambda x: (
                    convert(x).detach().requires_grad_() if isinstance(x, torch.Tensor) and x.is_floating_point() else x
                )
            )
            leaves = [
                x
                for x in (given.input, *given.args, *given.kwargs.values())
                if isinstance(x, torch.Tensor) and x.requires_grad
            ]
            out = function(given.input, *given.args, **given.kwargs)
            weights = torch.arange(out.numel(), device=out.device).view(out.shape) % 5 - 1.5
            return out, *torch.autograd.grad(out, leaves, weights.to(out.dtype))

        adapt = in_four_dimensions if OURS[info.name] is attention else lambda function: function
        ours, theirs = run(adapt(OURS[info.name]), lambda x: x), run(adapt(info.op), lambda x: x)
        for own, other, exact in zip(ours, theirs, run(info.op, lambda x: x.double()), strict=True):
            self.assertEqual((own.shape, own.dtype), (other.shape, other.dtype))
            rounding = torch.finfo(own.dtype).eps * (exact.norm() + exact.numel() ** 0.5 / 16)
            self.assertLessEqual((own - exact).norm(), 2 * (other - exact).norm() + rounding)

    def test_samples(self):
        counts = collections.Counter()
        for info in (info for info in op_db if info.name in OURS and not info.variant_test_name):
            for dtype in (torch.float16, torch.bfloat16):
                for sample in info.reference_inputs(rig.PLACE, dtype):
                    with self.subTest(info.name, sample=sample.summary()):
                        try:
                            self.check(info, sample)
                            counts[info.name, "right"] += 1
                        except AbsentError as absent:
                            counts[info.name, str(absent)] += 1
        print(*(f"{name}: {count} {what}" for (name, what), count in counts.items()), sep="\n")
        self.assertEqual({name for name, what in counts if what == "right"}, set(OURS))


if __name__ == "__main__":
    rig.main()
