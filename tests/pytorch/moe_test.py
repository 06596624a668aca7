"""The mixture of experts, and its steps."""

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

MOE = tilejit.Operation("moe")


def exact_route(
    logits, top_k, bias=0, scoring="softmax", renormalize=True, scale=1, groups=1, top_groups=1, group_top=2
):
    scores = logits.double().softmax(-1) if scoring == "softmax" else logits.double().sigmoid()
    keys = (scores + bias).unflatten(-1, (groups, -1))
    ranks = keys.topk(group_top).values.sum(-1).argsort(descending=True, stable=True).argsort()
    keys = keys.masked_fill(ranks[..., None] >= top_groups, -math.inf).flatten(1)
    experts = keys.argsort(descending=True, stable=True)[:, :top_k]
    weights = scores.gather(1, experts)
    return experts, weights / (weights.sum(-1, keepdim=True) if renormalize else 1) * scale


def exact_layer(x, experts, weights, gate, up, down, biases=(0, 0, 0), first_expert=0):
    def linear(inputs, matrices, bias):
        return inputs @ matrices.double().mT + (bias[:, None] if torch.is_tensor(bias) else 0)

    hidden = F.silu(linear(x.double(), gate, biases[0])) * (1 if up is None else linear(x.double(), up, biases[1]))
    ids = torch.arange(first_expert, first_expert + len(gate), device=PLACE)
    shares = ((experts == ids[:, None, None]) * weights.double()).sum(-1)
    return (linear(hidden, down, biases[2]) * shares[..., None]).sum(0)


def matrices(experts, hidden, width):
    return (
        normal(experts, width, hidden) * hidden**-0.5,
        normal(experts, width, hidden) * hidden**-0.5,
        normal(experts, hidden, width) * width**-0.5,
    )


def sort(experts, count, **options):
    sizes, rows, places = (
        experts.new_full(shape, -7, dtype=torch.int32) for shape in ([count], [experts.numel()], experts.shape)
    )
    tilejit.Operation("sort_by_expert")(experts=experts, group_sizes=sizes, rows=rows, places=places, **options)
    return sizes, rows, places


class StepsTest(rig.Test):
    def test_routing_of_each_model(self):
        deepseek = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5}
        for experts, top_k, options in (
            (8, 2, {}),
            (128, 8, {}),
            (60, 4, {"renormalize": False}),
            (256, 8, deepseek | {"bias": normal(256, dtype=torch.float32) / 8}),
            (160, 6, {"groups": 8, "top_groups": 3, "group_top": 1, "renormalize": False}),
        ):
            with self.subTest(experts=experts):
                logits = normal(19, experts)  # bf16 has ties
                chosen, weights = tj.route(logits, top_k, **options)
                want, exact = exact_route(logits, top_k, **options)
                self.assertEqual(chosen.tolist(), want.tolist())
                self.assert_close(weights, exact)

    def test_experts_stay_distinct_among_infinities_and_nans(self):
        logits = normal(3, 8, dtype=torch.float32)
        logits[0, :7], logits[1, 5] = -math.inf, math.nan
        for scoring in ("softmax", "sigmoid"):
            experts, weights = rig.compiled(tj.route)(logits, 3, scoring=scoring)
            self.assertEqual(experts[0].tolist(), [7, 0, 1])
            self.assertEqual(len(experts[1].unique()), 3)
            self.assertEqual(weights.isnan().any(1).tolist(), [False, True, False])

    def test_the_sort_is_stable_and_skips_other_ids(self):
        for tokens, dtype in ((0, torch.int32), (21, torch.int64), (100000 if rig.ON_GPU else 400, torch.int32)):
            experts = torch.randint(-1, 16, (tokens, 3), dtype=dtype).to(PLACE)
            sizes, rows, places = sort(experts, 10, first_expert=4)
            local = (experts.flatten() - 4).where((experts.flatten() >= 4) & (experts.flatten() < 14), 10)
            order, kept = local.argsort(stable=True), int((local < 10).sum())
            self.assertEqual(sizes.tolist(), local.bincount(minlength=11)[:10].tolist())
            self.assertEqual(rows.tolist(), (order[:kept] // 3).tolist() + [-1] * (3 * tokens - kept))
            self.assertEqual(places.flatten().tolist(), order.argsort().where(local < 10, -1).tolist())

    def test_combine_adds_to_a_residual_in_place(self):
        x, out, weights = normal(4, 1100), normal(2, 1100), normal(2, 2, dtype=torch.float32)
        weights[1, 0] = math.nan
        want = out + torch.stack([weights[0] @ x[[3, 0]].float(), weights[1, 1] * x[1].float()])
        tilejit.Operation("combine")(x=x, places=integers([[3, 0], [-1, 1]]), weights=weights, residual=out, out=out)
        self.assert_close(out, want)

    def test_batched_lora(self):
        x, y, down, up = normal(9, 64), normal(9, 72), normal(3, 16, 64) / 8, normal(3, 72, 16) / 4
        adapters = integers([2, -1, 0, 2, 2, -1, 0, 0, 2])
        want = (
            y
            + (x.double()[:, None] @ down.double()[adapters].mT @ up.double()[adapters].mT)[:, 0]
            * (adapters >= 0)[:, None]
        )
        sizes, rows, _ = sort(adapters[:, None], 3)
        gemm, low = tilejit.Operation("gemm"), x.new_empty(9, 16)
        gemm(a=x, a_rows=rows, b=down, group_sizes=sizes, out=low, transpose_b=True)
        gemm(a=low, b=up, group_sizes=sizes, out_rows=rows, residual=y, out=y, transpose_b=True)
        self.assert_close(y, want)


class LayerTest(rig.Test):
    def test_from_logits(self):
        gate, up, down = matrices(6, 72, 40)
        for tokens in (0, 1, 16, 30, 3000 if rig.ON_GPU else 260):
            with self.subTest(tokens=tokens):
                x, logits = normal(tokens, 72), normal(tokens, 6)
                want = exact_layer(x, *exact_route(logits, 2), gate, up, down)
                MOE(x=x, logits=logits, top_k=2, gate=gate, up=up, down=down, out=x)
                if tokens:
                    self.assert_close(x, want)

    def test_biases_a_residual_and_experts_that_live_elsewhere(self):
        weights, biases = matrices(3, 64, 48), (normal(3, 48), normal(3, 48), normal(3, 64))
        x, residual, choices = normal(11, 64), normal(11, 64), exact_route(normal(11, 8), 3)
        named = dict(zip(("gate_bias", "up_bias", "down_bias"), biases, strict=True))
        for run in (tj.moe, rig.compiled(tj.moe)):
            out = run(x, choices[0], choices[1].float(), *weights, **named, residual=residual, first_expert=2)
            self.assert_close(out, exact_layer(x, *choices, *weights, biases, 2) + residual)

    def test_all_tokens_to_one_expert_without_up(self):
        gate, _, down = matrices(4, 64, 32)
        x, experts, weights = normal(150, 64), integers([[2]] * 150), normal(150, 1)
        self.assert_close(
            tj.moe(x, experts, weights, gate, None, down), exact_layer(x, experts, weights, gate, None, down)
        )

    def test_a_token_depends_on_no_other_not_even_a_nan(self):
        tokens, hidden = (2000, 1024) if rig.ON_GPU else (40, 64)
        gate, up, down = matrices(4, hidden, hidden // 2)
        x, logits = normal(tokens, hidden), normal(tokens, 4)
        x[7, 3] = logits[7] = math.nan
        outs = [torch.empty_like(x[:count]) for count in (tokens, 1, 7)]
        for out in outs:
            MOE(x=x[: len(out)], logits=logits[: len(out)], top_k=2, gate=gate, up=up, down=down, out=out)
            self.assertTrue(torch.equal(out[:7], outs[0][: min(len(out), 7)]))
        self.assertEqual(outs[0].isnan().any(1).nonzero().tolist(), [[7]])

    def test_wide_experts_take_a_copy_of_their_rows(self):
        x, (gate, up, down) = normal(600, 16), matrices(2, 16, 4096)
        experts, weights = torch.randint(3, (600, 1), device=PLACE).int(), normal(600, 1, dtype=torch.float32)
        out = torch.empty_like(x)
        MOE(x=x, out=out, gate=gate, up=up, down=down, experts=experts, weights=weights)
        self.assert_close(out, exact_layer(x, experts, weights, gate, up, down))

    def test_packed_experts(self):
        hidden, width = (2880, 2880) if rig.ON_GPU else (192, 64)
        x, choices = normal(7, hidden), tj.route(normal(7, 3), 2)
        for make in (lambda n, k: checkpoints.fp4("mxfp4", n, k, device=PLACE),
                     lambda n, k: checkpoints.integers("awq", n, k, group_size=64, device=PLACE)):  # fmt: skip
            shapes = (width, hidden), (width, hidden), (hidden, width)
            stored = [checkpoints.stacked([make(*shape) for _ in range(3)]) for shape in shapes]
            packed = [tj.PackedWeight(own.pack(), tj.Quantization(**own.options)) for own in stored]
            self.assert_close(tj.moe(x, *choices, *packed), exact_layer(x, *choices, *(own.values for own in stored)))

    def test_block_fp8_experts(self):
        def rounded(values):
            codes, scales = tj.quantize(values.float(), by_block=True)
            return codes.double() * scales.repeat_interleave(128, -1)[..., : values.shape[-1]]

        shapes = (160, 256), (160, 256), (256, 160)
        gate, up, down = (
            checkpoints.stacked([checkpoints.fp8(*shape, device=PLACE) for _ in range(3)]) for shape in shapes
        )
        for tokens in (5, 700) if rig.ON_GPU else (5,):
            x, (experts, weights) = normal(tokens, 256), tj.route(normal(tokens, 3), 2)
            scales = {
                f"{name}_scale": own.tensors["scales"] for name, own in (("gate", gate), ("up", up), ("down", down))
            }
            out = tj.moe(x, experts, weights, *(own.tensors["codes"] for own in (gate, up, down)), **scales)
            hidden = F.silu(rounded(x) @ gate.values.double().mT) * (rounded(x) @ up.values.double().mT)
            results = (rounded(hidden) @ down.values.double().mT)[experts.long(), torch.arange(tokens)[:, None]]
            want, exact = (
                (results * weights[..., None]).sum(1),
                exact_layer(x, experts, weights, gate.values, up.values, down.values),
            )
            self.assertLess((out - exact).norm(), 1.2 * (want - exact).norm())

    def test_workspace_is_linear_in_the_choices(self):
        gate, up, down = matrices(64, 64, 32)
        for tokens in (256, 8192):
            x = normal(tokens, 64)
            size = MOE.workspace_bytes(x=x, logits=normal(tokens, 64), top_k=4, gate=gate, up=up, down=down, out=x)
            self.assertLess(size, 1.2 * tokens * 4 * (64 + 32) * 2)

    def test_refusals_name_their_cause(self):
        gate, up, down = matrices(4, 64, 32)
        call = {
            "x": normal(3, 64),
            "out": normal(3, 64),
            "logits": normal(3, 4),
            "top_k": 2,
            "gate": gate,
            "up": up,
            "down": down,
        }
        for change, cause in (
            ({"top_k": 5}, "top_k is 5"),
            ({"top_k": 0}, "top_k is 0"),
            ({"groups": 3}, "groups is 3"),
            ({"logits": None}, "experts is missing"),
            ({"first_expert": 1}, "first_expert plus"),
            ({"down": down.mT}, "down"),
            ({"gate_bias": normal(4, 32)}, "up_bias is missing"),
            ({"format": "mxfp4"}, "argument gate is bf16"),
        ):
            with self.assertRaisesRegex(tilejit.Error, cause):
                MOE(**call | change)

    @rig.needs_gpu
    def test_one_graph_serves_any_routing(self):
        gate, up, down = matrices(8, 256, 128)
        x, logits, out = normal(40, 256), normal(40, 8), normal(40, 256)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            MOE(x=x, logits=logits, top_k=2, gate=gate, up=up, down=down, out=out)
        for _ in range(3):
            logits.normal_()
            graph.replay()
            self.assert_close(out, exact_layer(x, *exact_route(logits, 2), gate, up, down))


rig.main()
