"""What the operators compute, and what they refuse."""

import math

import rig
from rig import integers, normal

import torch
import torch.nn.functional as F

import tilejit
import tilejit.torch as tj


def exact_attention(q, k, v, hidden=None):
    k, v = (x.double().repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.double() @ k.mT / math.sqrt(q.shape[-1])
    scores = scores if hidden is None else scores.masked_fill(hidden, -math.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


class ResultsTest(rig.Test):
    def test_gemm_takes_either_order_of_each_factor_and_any_leading_dimensions(self):
        for a in (normal(2, 5, 24), normal(24), normal(24, 16).T, normal(2, 3, 24).transpose(0, 1)):
            for b in (normal(24, 40), normal(40, 24).T):
                self.assert_close(tj.gemm(a, b), a.double() @ b.double())
        a, b = normal(3, 5, 24), normal(3, 40, 24).mT
        self.assert_close(tj.gemm(a, b, out_dtype=torch.float32), a.double() @ b.double())

    def test_gemm_epilogues(self):
        x, w, up, residual = normal(2, 5, 24), normal(40, 24), normal(40, 24), normal(2, 5, 40)
        bias, up_bias = normal(40, dtype=torch.float32), normal(40, dtype=torch.float32)
        gate, other = (x.double() @ m.double().T + v for m, v in ((w, bias), (up, up_bias)))
        out = tj.gemm(x, w.T, bias=bias, activation="silu", up=up.T, up_bias=up_bias, residual=residual)
        self.assert_close(out, F.silu(gate) * other + residual)

    def test_gemm_scales_and_groups(self):
        a, b = normal(9, 32, dtype=torch.float8_e4m3fn), normal(16, 32, dtype=torch.float8_e4m3fn).T
        one, rows, columns = (normal(*shape, dtype=torch.float32) for shape in ((), (9,), (16,)))
        product = a.double() @ b.double()
        out = tj.gemm(a, b, scaling="tensor", a_scale=one, b_scale=one, out_dtype=torch.bfloat16)
        self.assert_close(out, product * one * one)
        out = tj.gemm(a, b, scaling="row", a_scale=rows, b_scale=columns, out_dtype=torch.bfloat16)
        self.assert_close(out, product * rows[:, None] * columns)
        a, b = normal(9, 24), normal(3, 24, 16)
        want = torch.cat([part.double() @ matrix.double() for part, matrix in zip(a.split([4, 0, 5]), b, strict=True)])
        self.assert_close(tj.gemm(a, b, group_sizes=integers([4, 0, 5])), want)

    def test_rows_of_any_rank_and_strides(self):
        weight, bias = normal(50), normal(50)
        for x in (normal(50), normal(2, 3, 50), normal(50, 4).T, normal(3, 2, 70)[..., 20:].transpose(0, 1)):
            self.assert_close(tj.softmax(x), x.double().softmax(-1))
            self.assert_close(tj.rms_norm(x, weight, 0.5), F.rms_norm(x.double(), [50], weight.double(), 0.5))
            self.assert_close(tj.layer_norm(x, None, bias), F.layer_norm(x.double(), [50]) + bias)
        x, addend = normal(2, 3, 50), normal(2, 3, 50)
        out, total = tj.add_rms_norm(x, addend)
        self.assertTrue(torch.equal(total, x + addend))
        self.assertTrue(torch.equal(out, tj.rms_norm(total)))

    def test_no_rows_give_no_rows(self):
        self.assertEqual(tj.rms_norm(normal(2, 0, 50)).shape, (2, 0, 50))
        self.assertEqual(tj.gemm(normal(2, 0, 24), normal(24, 40)).shape, (2, 0, 40))

    def test_rows_in_no_group_or_sequence_are_zeros(self):
        self.addCleanup(torch.use_deterministic_algorithms, False)
        torch.use_deterministic_algorithms(True)  # which fills torch.empty with NaN
        out = tj.gemm(normal(8, 24), normal(2, 24, 16), group_sizes=integers([3, 2]))
        self.assertTrue(out[:5].isfinite().all() and out[:5].any())
        self.assertFalse(out[5:].any())
        q, starts = normal(9, 2, 64), integers([1, 4, 6])
        for result in tj.attention(q, q, q, query_starts=starts, key_starts=starts, log_sum_exp=True):
            self.assertTrue(result[1:6].isfinite().all() and result[1:6].any())
            self.assertFalse(result[:1].any() or result[6:].any())

    def test_attention_keeps_the_order_of_q(self):
        q, k, v = (normal(2, rows, heads, 64).transpose(1, 2) for rows, heads in ((70, 4), (90, 2), (90, 2)))
        distance = (torch.arange(20, 90)[:, None] - torch.arange(90)).to(rig.PLACE)
        out, logs = tj.attention(q, k, v, causal=True, window=30, log_sum_exp=True)
        want, want_logs = exact_attention(q, k, v, (distance < 0) | (distance >= 30))
        self.assert_close(out, want)
        self.assert_close(logs, want_logs)
        self.assertEqual(out.stride(), q.stride())

    def test_packed_attention(self):
        q, k, v = normal(9, 2, 64), normal(12, 2, 64), normal(12, 2, 64)
        out = tj.attention(q, k, v, query_starts=integers([0, 4, 9]), key_starts=integers([0, 2, 12]))
        want, _ = exact_attention(*(x.transpose(0, 1) for x in (q[4:], k[2:], v[2:])))
        self.assert_close(out[4:], want.transpose(0, 1))

    def test_paged_decode(self):
        q, k, v = normal(1, 4, 64), normal(5, 16, 2, 64), normal(5, 16, 2, 64)
        out = tj.paged_decode(q, k, v, integers([[3, 0, 1]]), integers([20]))
        keys, values = (x[[3, 0]].flatten(0, 1)[:20].transpose(0, 1) for x in (k, v))
        self.assert_close(out[0], exact_attention(q[0, :, None], keys, values)[0][:, 0])


class ErrorsTest(rig.Test):
    def check(self, mistakes):
        for message, mistake in mistakes.items():
            with self.subTest(message), self.assertRaisesRegex(tilejit.Error, message):
                mistake()

    def test_a_cpu_tensor_is_named(self):
        x, on_cpu = normal(4, 8), torch.ones(8, dtype=torch.bfloat16)
        self.doCleanups()  # no longer simulates
        self.check({"softmax: argument x is not in GPU memory": lambda: tj.softmax(on_cpu)})
        if rig.ON_GPU:
            self.check({"rms_norm: argument weight is not in GPU memory": lambda: tj.rms_norm(x, on_cpu)})

    def test_what_has_no_memory_is_named(self):
        x, q, starts = normal(8, 8), normal(8, 1, 64), integers([0, 8])
        absent, pages = x[0].to("meta"), q[None]  # as an offloaded weight is
        self.check(
            {
                "gemm: argument b is on meta": lambda: tj.gemm(x, x.to("meta")),
                "rms_norm: argument weight is on meta": lambda: tj.rms_norm(x, absent),
                "argument weight is on meta": lambda: tj.RMSNorm.apply(x, absent, 1e-5),
                "argument addend is on meta": lambda: tj.add_rms_norm(x[0], absent),
                "layer_norm: argument bias is on meta": lambda: tj.layer_norm(x, None, absent),
                "argument bias is on meta": lambda: tj.LayerNorm.apply(x, None, absent, 1e-5),
                "key_starts is on meta": lambda: tj.attention(
                    q, q, q, query_starts=starts, key_starts=starts.to("meta")
                ),
                "v is on meta": lambda: tj.paged_decode(q[:1], pages, pages.to("meta"), starts[None, :1], starts[1:]),
                "a_scale is a float": lambda: tj.gemm(x, x, scaling="tensor", a_scale=1.0, b_scale=1.0),
            }
        )
        self.assertEqual(tj.rms_norm(x.to("meta"), absent).device.type, "meta")

    def test_a_wrong_dtype_is_named(self):
        x, q = normal(8, 8), normal(1, 1, 8, 64)
        self.check(
            {
                "argument weight .*f16": lambda: tj.rms_norm(x, x[0].half()),
                "dtype of x is f64": lambda: tj.softmax(x.double()),
                "argument x has the dtype torch.complex64": lambda: tj.softmax(x.to(torch.complex64)),
                "argument bias has the dtype torch.complex64": lambda: tj.layer_norm(x, None, x[0].to(torch.complex64)),
                "dtype of b is f16": lambda: tj.gemm(x, x.half()),
                "dtype of a is f32.*tf32": lambda: tj.gemm(x.float(), x.float()),
                "out_dtype is missing": lambda: tj.gemm(x.char(), x.char()),
                "argument v .*f16": lambda: tj.attention(q, q, q.half()),
                "argument lengths .*i64": lambda: tj.paged_decode(
                    q[0], q.view(1, 8, 1, 64), q.view(1, 8, 1, 64), integers([[0]]), integers([1]).long()
                ),
            }
        )

    def test_a_wrong_shape_is_named(self):
        x, q = normal(2, 4, 8), normal(1, 1, 8, 64)
        self.check(
            {
                "the rank of x is 0": lambda: tj.softmax(x[0, 0, 0]),
                r"argument weight has shape \[7\]": lambda: tj.rms_norm(x, normal(7)),
                r"argument addend has shape \[4, 2, 8\]": lambda: tj.add_rms_norm(x, x.view(4, 2, 8)),
                r"argument b has shape \[9, 8\]": lambda: tj.gemm(x, normal(8, 9).T),
                "batches of a .* can't be broadcast": lambda: tj.gemm(x, normal(3, 8, 4)),
                r"argument residual has shape \[8, 8\]": lambda: tj.gemm(x, normal(8, 8), residual=normal(8, 8)),
                "the rank of q is 3": lambda: tj.attention(q[0], q, q),
                r"argument v has shape \[1, 1, 7, 64\]": lambda: tj.attention(q, q, q[:, :, 1:]),
            }
        )

    def test_a_value_out_of_range_is_named(self):
        x = normal(2, 8)
        norms = (
            tj.rms_norm,
            tj.layer_norm,
            lambda x, eps: tj.add_rms_norm(x, x, eps=eps),
            lambda x, eps: tj.RMSNorm.apply(x, None, eps),
        )
        for norm in norms:
            for eps in (-2, math.nan, math.inf, 1e40):
                with self.subTest(eps), self.assertRaisesRegex(tilejit.Error, "eps is .*finite and not negative"):
                    norm(x, eps=eps)
        self.check({r"M is 1073741825, but .* 2\^30": lambda: tj.gemm(x[:1].expand(2**30 + 1, 8), normal(8, 0))})

    def test_arguments_that_come_together_are_named(self):
        x, q, one = normal(8, 8), normal(8, 1, 64), normal(1, dtype=torch.float32)
        self.check(
            {
                "a_scale is given": lambda: tj.gemm(x, x, a_scale=one),
                "b_scale is missing": lambda: tj.gemm(x, x, scaling="tensor", a_scale=one),
                "up_bias is missing": lambda: tj.gemm(x, x, bias=x[0], up=x),
                "activation .* one of none, relu": lambda: tj.gemm(x, x, activation="tanh"),
                "key_starts": lambda: tj.attention(q, q, q, query_starts=integers([0, 8])),
                "scale is 1e-60": lambda: tj.attention(q[None], q[None], q[None], scale=1e-60),
                "scale is 0": lambda: tj.attention(q[None], q[None], q[None], scale=0),
            }
        )


if __name__ == "__main__":
    rig.main()
