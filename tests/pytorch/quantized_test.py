"""Packed weights and quantized activations."""

import math
import sys
from pathlib import Path

import rig
from rig import PLACE, integers, normal

import torch
import torch.nn.functional as F

import tilejit
import tilejit.torch as tj

sys.path.append(str(Path(__file__).parents[1] / "bench"))
import checkpoints

GEMM, QUANTIZED_GEMM = tilejit.Operation("gemm"), tilejit.Operation("quantized_gemm")
FP8 = torch.float8_e4m3fn


def every_format(n, k):
    whole = checkpoints.integers
    on = {"device": PLACE}
    return [
        whole("gptq", n, k, symmetric=True, **on),
        whole("gptq", n, k, group_size=32, act_order=True, **on),
        whole("gptq", n, k, bits=8, group_size=-1, **on),
        whole("gptq_v2", n, k, group_size=16, scale_dtype="bf16", **on),
        whole("awq", n, k, group_size=64, **on),
        whole("pack_quantized", n, k, group_size=192, scale_dtype="bf16", act_order=True, **on),
        whole("pack_quantized", n, k, bits=8, scale_dtype="bf16", **on),
        whole("pack_quantized", n, k, group_size=-1, symmetric=True, **on),
        whole("int_quantized", n, k, bits=8, scale_dtype="f32", **on),
        checkpoints.fp4("mxfp4", n, k, **on),
        checkpoints.fp4("nvfp4", n, k, **on),
        checkpoints.fp4("nvfp4_pack_quantized", n, k, **on),
        *(checkpoints.fp8(n, k, scaling=scaling, **on) for scaling in ("block", "channel", "tensor")),
        checkpoints.gguf("q4_0", n, k, **on),
        checkpoints.gguf("q8_0", n, k, **on),
    ]


def int4(n, k, **options):
    return checkpoints.integers("gptq", n, k, device=PLACE, **options)


def product(a, checkpoint, out_dtype=torch.float32, **values):
    out = a.new_full((len(a), checkpoint.values.shape[-2]), math.nan, dtype=out_dtype)
    QUANTIZED_GEMM(a=a, b=checkpoint.pack(), out=out, **checkpoint.options, **values)
    return out


def distance(actual, exact):
    return float((actual.double() - exact).norm() / exact.norm())


class WeightsTest(rig.Test):
    def assert_as_exact_as_16_bits(self, actual, a, weights, finish=lambda x: x):
        exact = finish(a.double() @ weights.double().T)
        in_16_bits = finish(a.double() @ weights.to(a.dtype).double().T).to(actual.dtype)
        self.assertLessEqual(distance(actual, exact), 1.2 * distance(in_16_bits, exact) + 1e-6)

    def test_every_format_is_as_exact_as_its_weights_in_16_bits(self):
        for checkpoint in every_format(136, 352):
            for dtype, m in ((torch.bfloat16, 3), (torch.float16, 70 if rig.ON_GPU else 9)):
                with self.subTest(**checkpoint.options, dtype=dtype):
                    a = normal(m, 352, dtype=dtype)
                    self.assert_as_exact_as_16_bits(product(a, checkpoint), a, checkpoint.values)

    def test_every_format_in_slices(self):
        a = normal(9, 1184)
        for checkpoint in every_format(40, 1184):
            if checkpoint.options.get("group_size") != 192:
                with self.subTest(**checkpoint.options):
                    actual = product(a, checkpoint, schedule="sliced_k", constant_weights=True)
                    self.assert_as_exact_as_16_bits(actual, a, checkpoint.values)

    def test_packed_weights_are_hardly_larger_than_the_checkpoint(self):
        for checkpoint in every_format(128, 2880):
            shape = tilejit.Operation("pack_weights").output_shape(**checkpoint.tensors, **checkpoint.options)
            self.assertLessEqual(math.prod(shape), 1.02 * checkpoint.nbytes, checkpoint.options)

    def test_every_tuning_gives_the_same_sums(self):
        checkpoint, a = int4(200, 2880), normal(17, 2880)
        for tuning in (
            {"schedule": "stream_k", "tile_m": 8, "tile_n": 128, "tile_k": 256, "constant_weights": True},
            {"splits": 3, "tile_m": 24, "tile_n": 64, "tile_k": 64},
            {"tile_m": 16, "tile_n": 256, "tile_k": 128, "splits": 1, "dynamic_m": True},
            {"tile_m": 32, "tile_n": 64, "cluster_n": 2, "teams": 2, "splits": 1},
            {"schedule": "sliced_k", "tile_m": 16, "tile_n": 96, "tile_k": 512, "cluster_n": 2},
            {"schedule": "sliced_k", "tile_m": 64, "tile_n": 64, "tile_k": 256},
        ):
            with self.subTest(**tuning):
                self.assert_as_exact_as_16_bits(product(a, checkpoint, **tuning), a, checkpoint.values)

    def test_bias_gate_and_residual(self):
        for gate, up in (
            (int4(72, 1024), int4(72, 1024)),
            [checkpoints.fp4("mxfp4", 72, 1024, device=PLACE) for _ in range(2)],
        ):
            a, bias, up_bias, residual = normal(5, 1024), normal(72), normal(72), normal(5, 72)
            want = F.silu(a.double() @ gate.values.double().T + bias) * (a.double() @ up.values.double().T + up_bias)
            for schedule in ("tiles", "stream_k", "sliced_k"):
                more = {"bias": bias, "up_bias": up_bias, "residual": residual, "schedule": schedule}
                self.assert_close(product(a, gate, a.dtype, up=up.pack(), activation="silu", **more), want + residual)

    def test_groups_with_a_gather(self):
        experts = checkpoints.stacked([int4(40, 128, group_size=32, act_order=True) for _ in range(4)])
        a, rows, sizes = normal(6, 128), integers([5, 0, 0, 3, 1, 2, 4, -1, 5, 5, 1, 0]), [9, 0, 1, 0]
        out = torch.full((12, 40), 7, dtype=a.dtype, device=PLACE)
        QUANTIZED_GEMM(a=a, b=experts.pack(), out=out, group_sizes=integers(sizes), a_rows=rows, **experts.options)
        parts = (a.double()[rows.long()] * (rows >= 0)[:, None])[:10].split(sizes)
        self.assert_close(out[:10], torch.cat([x @ w.double().T for x, w in zip(parts, experts.values, strict=True)]))
        self.assertTrue((out[10:] == 7).all())

    def test_a_nan_stays_in_its_token_and_no_tokens_are_fine(self):
        checkpoint, a = int4(64, 192), normal(4, 192)
        a[2, 100] = math.nan
        self.assertEqual(product(a, checkpoint).isnan().sum(1).tolist(), [0, 0, 64, 0])
        self.assertEqual(product(a[:0], checkpoint).shape, (0, 64))

    def test_mxfp4_has_its_whole_range_with_f16_activations(self):
        checkpoint, a = checkpoints.fp4("mxfp4", 32, 128, device=PLACE), normal(2, 128, dtype=torch.float16)
        codes, scales = checkpoint.tensors["codes"], checkpoint.tensors["scales"]
        scales[0] += 90
        scales[1] -= 90
        codes[2, 0], scales[2, 0], checkpoint.values[2, :32] = 0x88, 254, 0
        scales[3, 1] = 255
        out, exact = product(a, checkpoint), a.double() @ checkpoint.values.double().T
        for column, factor in enumerate((2.0**90, 2.0**-90, 1)):
            self.assert_close(out[:, column], exact[:, column] * factor)
        self.assertTrue(out[:, 3].isnan().all())

    def test_a_rows_bits_depend_on_no_other_with_batch_invariant(self):
        k, heights = (4096, (1, 7, 64, 200, 1000)) if rig.ON_GPU else (1024, (1, 24))
        checkpoint, a = int4(64, k), normal(heights[-1], k)
        dense = checkpoint.values.bfloat16()

        def dense_product(x, **options):
            return tj.gemm(x, dense.T, out_dtype=torch.float32, constant_weights=True, **options)

        for run in (dense_product, lambda x, **options: product(x, checkpoint, **options)):
            whole = run(a, batch_invariant=True)
            for m in heights:
                self.assertTrue(torch.equal(run(a[-m:], batch_invariant=True), whole[-m:]), m)

    def test_refusals_name_their_cause(self):
        checkpoint, a = int4(64, 256), normal(2, 256)
        pack = tilejit.Operation("pack_weights")
        stored = checkpoint.tensors | checkpoint.options | {"packed": checkpoint.pack()}
        for change, cause in (
            ({"format": "marlin"}, "format .* one of"),
            ({"bits": 3}, "bits is 3.* 4 or 8 for gptq"),
            ({"group_size": 48}, "group_size is 48"),
            ({"group_size": 64}, "packed is u8"),
            ({"format": "awq", "act_order": True}, "act_order .* for awq"),
            ({"format": "q4_0", "group_size": 0, "scales": None, "zeros": None}, "a multiple of 18 for q4_0"),
            ({"zeros": None}, "zeros is missing"),
            ({"g_idx": integers([0] * 256)}, "g_idx is given"),
            ({"scales": checkpoint.tensors["scales"].bfloat16()}, "scale_dtype is f16.* bf16"),
            ({"scales": checkpoint.tensors["scales"].T}, "scales"),
            ({"version": 2}, "version is 2"),
        ):
            with self.assertRaisesRegex(tilejit.Error, cause):
                pack(**stored | change)
        for k in (128, 200, 255):
            with self.assertRaisesRegex(tilejit.Error, "argument b is u8 .* packed with these options"):
                product(a[:, :k], checkpoint)
        with self.assertRaisesRegex(tilejit.Error, "argument b is u8"):
            product(a[:, :176], int4(255, 256, symmetric=True))
        with self.assertRaisesRegex(tilejit.Error, "sliced_k needs .* fit group_size"):
            product(a, int4(64, 256, group_size=192), schedule="sliced_k")
        with self.assertRaisesRegex(tilejit.Error, "sliced_k needs .* 32 with zero points"):
            product(a, checkpoint, schedule="sliced_k", tile_n=48)
        with self.assertRaisesRegex(tilejit.Error, "tensor_scale is a float"):
            tj.pack_weights(**checkpoint.tensors, format="nvfp4", tensor_scale=1.0)
        with self.assertRaisesRegex(tilejit.Error, "dtype of a is f32"):
            product(a.float(), checkpoint)

    def test_uneven_groups_are_never_a_number(self):
        checkpoint = int4(32, 128, group_size=64, act_order=True)
        checkpoint.tensors["g_idx"][0] ^= 1
        if rig.ON_GPU:
            self.assertTrue(product(normal(1, 128), checkpoint).isnan().all())
        else:
            self.assertRaisesRegex(tilejit.Error, "g_idx must give each group", checkpoint.pack)

    def test_the_pytorch_operator(self):
        checkpoint, x, bias = int4(40, 128), normal(2, 3, 128), normal(40)
        weight = tj.pack_weights(**checkpoint.tensors, format="gptq", bits=4, group_size=128)
        for run in (tj.quantized_gemm, rig.compiled(tj.quantized_gemm)):
            self.assert_close(run(x, weight, bias=bias), x.double() @ checkpoint.values.double().T + bias)


class ActivationsTest(rig.Test):
    def assert_quantized(self, codes, scales, exact, by_block, power_of_two=False, slack=1e-5):
        width = 128 if by_block else exact.shape[-1]
        runs = F.pad(exact.double(), (0, -exact.shape[-1] % width)).unflatten(-1, (-1, width))
        largest = 127 if codes.dtype == torch.int8 else torch.finfo(codes.dtype).max
        least = (runs.abs().amax(-1) / largest).view(scales.shape)
        torch.testing.assert_close(
            scales.double(), least.log2().ceil().exp2() if power_of_two else least, rtol=slack, atol=0
        )
        steps = scales.double().view(*exact.shape[:-1], -1).repeat_interleave(width, -1)[..., : exact.shape[-1]]
        wanted = exact.double() / steps
        half_step = (
            0.5 if codes.dtype == torch.int8 else (wanted.abs() * torch.finfo(codes.dtype).eps / 2).clamp(2**-10)
        )
        self.assertTrue(((codes.double() - wanted).abs() <= half_step + largest * slack).all())

    def test_quantize(self):
        for shape in ((5, 384), (2, 3, 200), (3, 33), (1, 40000)):
            x = normal(*shape) * 1e-6
            for dtype, by_block, power_of_two in (
                (FP8, True, False),
                (FP8, False, True),
                (torch.int8, False, False),
                (torch.int8, True, True),
            ):
                with self.subTest(shape=shape, dtype=dtype, by_block=by_block):
                    result = tj.quantize(x, dtype, by_block=by_block, power_of_two_scales=power_of_two)
                    self.assert_quantized(*result, x, by_block, power_of_two)

    def test_zeros_stay_zeros_and_a_nan_shows_in_the_scale(self):
        x = normal(3, 256)
        x[0], x[1, 200] = 0, math.nan
        codes, scales = rig.compiled(tj.quantize)(x, torch.int8, by_block=True, power_of_two_scales=True)
        self.assertTrue((codes[0] == 0).all())
        self.assertEqual(scales.isnan().tolist(), [[False, False], [False, True], [False, False]])

    def test_fused_into_rms_norm(self):
        for length, by_block in ((384, True), (200, True), (1000, False), (20000, False)):
            x, addend, weight = normal(3, length), normal(3, length), normal(length)
            codes, total = torch.empty_like(x, dtype=FP8), torch.empty_like(x)
            scales = x.new_empty((3, -(-length // 128)) if by_block else 3, dtype=torch.float32)
            tilejit.Operation("rms_norm")(x=x, addend=addend, sum=total, weight=weight, out=codes, out_scale=scales)
            self.assert_quantized(
                codes, scales, F.rms_norm((x + addend).double(), [length], weight.double(), 1e-5), by_block
            )

    def test_fused_into_the_gated_epilogue(self):
        a, gate, up = normal(10, 64), normal(2, 200, 64) / 8, normal(2, 200, 64) / 8
        exact = F.silu(a.double() @ gate.double().mT) * (a.double() @ up.double().mT)
        for by_block, grouped, dtype in (
            (True, False, FP8),
            (True, True, torch.int8),
            (False, False, FP8),
            (False, True, FP8),
        ):
            codes = a.new_zeros((10, 200), dtype=dtype)
            scales = a.new_zeros((10, 2) if by_block else 10, dtype=torch.float32)
            weights = {"b": gate, "up": up, "group_sizes": integers([3, 6])} if grouped else {"b": gate[0], "up": up[0]}
            GEMM(a=a, **weights, out=codes, out_scale=scales, transpose_b=True, activation="silu")
            want = torch.cat([exact[0, :3], exact[1, 3:9]]) if grouped else exact[0]
            self.assert_quantized(codes[: len(want)], scales[: len(want)], want, by_block, slack=2**-7)
            self.assertTrue((scales[len(want) :] == 0).all())


rig.main()
