"""The operators' gradients, against PyTorch's own."""

from unittest import mock

import rig
from rig import integers, normal

import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import tilejit
import tilejit.torch as tj

ACTIVATIONS = {"none": lambda x: x, "relu": F.relu, "gelu": lambda x: F.gelu(x, approximate="tanh"), "silu": F.silu}


def exact_add_rms_norm(x, addend, weight):
    return torch.stack([F.rms_norm(x + addend, x.shape[-1:], weight, 1e-5), x + addend])


class GradientsTest(rig.Test):
    def check(self, ours, theirs, *inputs):
        doubles = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
        out = ours(*inputs)
        of_out = torch.randn_like(out)
        out.backward(of_out)
        theirs(*doubles).backward(of_out.double())
        for x, exact in zip(inputs, doubles, strict=True):
            self.assertEqual(x.grad is None, exact.grad is None)
            if x.requires_grad:
                self.assert_close(x.grad, exact.grad)

    def test_the_norms(self):
        shape = (4, 250, 4096) if rig.ON_GPU else (2, 3, 40)
        n = shape[-1:]
        for dtype in (torch.float32, torch.bfloat16):

            def inputs(*shapes, dtype=dtype):
                return [normal(*each, dtype=dtype, grad=True) for each in shapes]

            for ours in (tj.rms_norm, lambda x, w: tj.RMSNorm.apply(x, w, 1e-5)[0]):
                self.check(ours, lambda x, w: F.rms_norm(x, n, w, 1e-5), *inputs(shape, n))
            for ours in (tj.layer_norm, lambda x, w, b: tj.LayerNorm.apply(x, w, b, 1e-5)[0]):
                self.check(ours, lambda x, w, b: F.layer_norm(x, n, w, b), *inputs(shape, n, n))
            self.check(lambda *all: torch.stack(tj.add_rms_norm(*all)), exact_add_rms_norm, *inputs(shape, shape, n))

    def test_norms_with_weights_that_are_missing_or_frozen(self):
        self.check(tj.rms_norm, lambda x: F.rms_norm(x, [40], None, 1e-5), normal(3, 40, grad=True))
        inputs = normal(3, 40), normal(40), normal(40, grad=True)
        self.check(tj.layer_norm, lambda x, w, b: F.layer_norm(x, [40], w, b), *inputs)

    def test_norms_that_were_traced_without_gradients(self):
        def norms(x, weight):
            return tj.rms_norm(x, weight, 0.5) + tj.layer_norm(x, eps=0.25) + tj.add_rms_norm(x, x, eps=2.0)[0]

        def exact(x, weight):
            return F.rms_norm(x, [40], weight, 0.5) + F.layer_norm(x, [40], eps=0.25) + F.rms_norm(2 * x, [40], eps=2)

        inputs = [normal(*shape, dtype=torch.float32, grad=True) for shape in ((3, 40), (40,))]
        with torch.no_grad():
            traced = make_fx(norms)(*inputs)
        self.check(traced, exact, *inputs)

    def test_linear_products(self):
        for shapes in (((2, 5, 24), (40, 24), (40,), (2, 5, 40)), ((2, 8, 24), (2, 40, 24), (2, 40), (2, 8, 40))):
            self.check(
                lambda a, w, bias, residual: tj.gemm(a, w.mT, bias=bias, residual=residual),
                lambda a, w, bias, residual: a @ w.mT + bias.unsqueeze(-2) + residual,
                *(normal(*shape, grad=True) for shape in shapes),
            )

    def test_norms_of_16_bit_rows_with_f32_weights(self):
        x, weight, bias = normal(2, 3, 40, grad=True), *(normal(40, dtype=torch.float32, grad=True) for _ in range(2))
        self.check(tj.layer_norm, lambda x, w, b: F.layer_norm(x, [40], w, b), x, weight, bias)
        self.assertEqual((tj.rms_norm(x, weight).dtype, weight.grad.dtype), (x.dtype, torch.float32))
        x.grad = weight.grad = None
        self.check(tj.rms_norm, lambda x, w: F.rms_norm(x, [40], w, 1e-5), x, weight)

    def test_softmax(self):
        self.check(tj.softmax, lambda x: x.softmax(-1), normal(2, 3, 40, dtype=torch.float32, grad=True))

    def test_activated_and_gated_products(self):
        for name, function in ACTIVATIONS.items():
            shapes = (2, 5, 24), (40, 24), (40,), (40, 24), (40,), (2, 5, 40)
            with self.subTest(name):
                self.check(
                    lambda a, w, b, u, c, r, name=name: tj.gemm(
                        a, w.T, bias=b, activation=name, up=u.T, up_bias=c, residual=r
                    ),
                    lambda a, w, b, u, c, r, f=function: f(a @ w.T + b) * (a @ u.T + c) + r,
                    *(normal(*shape, grad=True) for shape in shapes),
                )
        self.check(lambda a, b: tj.gemm(a, b, activation="gelu"), lambda a, b: ACTIVATIONS["gelu"](a @ b),
                   normal(5, 8, grad=True), normal(8, 16, grad=True))  # fmt: skip

    def test_a_weights_gradient_has_one_binary_for_most_numbers_of_rows(self):
        weight = normal(24, 16, grad=True)
        for rows in (3, 5, 70, 0):
            x, weight.grad = normal(rows, 16), None
            tj.gemm(x, weight.T).sum().backward()
            torch.testing.assert_close(weight.grad, x.sum(0).expand(24, -1))
        with mock.patch.object(tj._gemm, "_GEMM") as launch:
            tj.gemm(normal(70, 16), weight.T).sum().backward()
        self.assertEqual([call.args[-2] for call in launch.call_args_list], [False, True])

    def test_grouped_products(self):
        sizes = integers([70, 0, 3])

        def exact(a, w, bias, residual):
            groups = torch.arange(3, device=a.device).repeat_interleave(sizes)
            return F.pad((a[:73, None] @ w[groups])[:, 0] + bias[groups] + residual[:73], (0, 0, 0, 7))

        for weight in (normal(3, 24, 136), normal(3, 136, 24).mT):
            inputs = normal(80, 24), weight, normal(3, 136), normal(80, 136)
            self.check(lambda a, w, bias, residual: tj.gemm(a, w, bias=bias, residual=residual, group_sizes=sizes),
                       exact, *(x.requires_grad_() for x in inputs))  # fmt: skip

    def test_a_routed_mixture_of_experts(self):
        def ours(x, logits, gate, up, down):
            return tj.moe(x, *tj.route(logits, 2), gate, up, down, first_expert=1)

        def exact(x, logits, gate, up, down):
            best, experts = logits.topk(2)
            shares = torch.zeros_like(logits).scatter(1, experts, best.softmax(-1))[:, 1:]
            return ((F.silu(x @ gate.mT) * (x @ up.mT)) @ down.mT * shares.T[..., None]).sum(0)

        weights = [(normal(*shape) / 4).requires_grad_() for shape in ((3, 16, 32), (3, 16, 32), (3, 32, 16))]
        self.check(ours, exact, normal(9, 32, grad=True), normal(9, 4, grad=True), *weights)

    def test_the_rotary_embedding(self):
        angles, positions = normal(5, 4, dtype=torch.float32), integers([4, 0, 2])
        table, turns = torch.cat([angles.cos(), angles.sin()], 1), torch.exp(1j * angles[positions, None].double())

        def exact(q, k):
            x = torch.cat([q, k], 1)
            turned = torch.complex(x[..., :4], x[..., 4:8]) * turns
            return torch.cat([turned.real, turned.imag, x[..., 8:]], -1)

        self.check(
            lambda q, k: torch.cat(tj.rope(q, k, table, positions), 1),
            exact,
            normal(3, 4, 12, grad=True),
            normal(3, 2, 12, grad=True),
        )

    def test_autocast_follows_pytorchs_rules(self):
        x, weight = (normal(8, 8, dtype=torch.float32, grad=True) for _ in range(2))
        with torch.autocast(x.device.type, torch.float16):
            product = tj.gemm(x, weight.T, bias=weight[0])
            heads = x[None, None]
            results = [product, tj.attention(heads, heads, heads), tj.rms_norm(product, weight[0])]
            results += [tj.layer_norm(product), tj.softmax(product), tj.gemm(product, weight, residual=x)]
        self.assertEqual([result.dtype for result in results], [torch.float16] * 3 + [torch.float32] * 3)
        self.assert_close(product, x @ weight.T + weight[0])
        sum(result.sum() for result in results).backward()
        self.assertTrue(weight.grad.dtype == torch.float32 and weight.grad.isfinite().all())

    def test_a_missing_gradient_is_an_error(self):
        x, q = normal(8, 8, grad=True), normal(1, 1, 8, 64, grad=True)
        with self.assertRaisesRegex(tilejit.Error, "no gradient with .* 8-bit"):
            tj.gemm(*[x.to(torch.float8_e4m3fn)] * 2, out_dtype=x.dtype).sum().backward()
        for operator in (tj.rms_norm, tj.softmax, lambda b: tj.gemm(x, b)):
            with self.assertRaisesRegex(tilejit.Error, "argument [xb] has a tangent"):
                torch.func.jvp(operator, (x.detach(),), (x.detach(),))
        (gradient,) = torch.autograd.grad(tj.rms_norm(x).sum(), x, create_graph=True)
        pages = q.transpose(1, 2)
        decoded = tj.paged_decode(q[0, :, :1], pages, pages, integers([[0]]), integers([1]))
        for name, out in (("paged_decode", decoded), ("rms_norm_backward", gradient)):
            with self.assertRaisesRegex(RuntimeError, f"{name}.* no autograd formula"):
                out.sum().backward()


class TrainingTest(rig.Test):
    WIDTH, ROWS, STEPS = (256, 512, 200) if rig.ON_GPU else (16, 16, 12)

    def losses(self, dtype, layer_norm, rms_norm, linear):
        """A residual network learns a random one's outputs, on new data at each step. Its weights are kept in f32."""
        torch.manual_seed(0)
        n = self.WIDTH
        teacher, *matrices = (normal(n, n, dtype=torch.float32) / n**0.5 for _ in range(3))
        vectors = [torch.full((n,), value, device=rig.PLACE) for value in (1.0, 0.0, 1.0)]
        parameters = [p.requires_grad_() for p in matrices + vectors]
        optimizer, losses = torch.optim.Adam(parameters, lr=0.5 / n), []
        for _ in range(self.STEPS):
            first, second, weight, bias, last_weight = (p.to(dtype) for p in parameters)
            x = normal(self.ROWS, n).to(dtype)
            hidden = x + linear(F.gelu(linear(layer_norm(x, weight, bias), first)), second)
            loss = F.mse_loss(rms_norm(hidden, last_weight).float(), torch.tanh(x.float() @ teacher))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    def test_a_model_learns_as_it_does_in_pytorch(self):
        own = (
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
            F.linear,
        )
        exact, theirs = self.losses(torch.float32, *own), self.losses(torch.bfloat16, *own)
        ours = self.losses(torch.bfloat16, tj.layer_norm, tj.rms_norm, lambda x, w: tj.gemm(x, w.T))
        # The noise is how far bf16 takes PyTorch's own curve from that of f32.
        distance, noise = ((curve / exact - 1).square().mean().sqrt().item() for curve in (ours, theirs))
        print(f"The loss falls from {ours[0]:.3f} to {ours[-1]:.3f}, {distance:.1e} from f32; PyTorch {noise:.1e}.")
        self.assertLess(ours[-1], 0.7 * ours[0])
        self.assertLess(distance, 2 * noise)


class InPlaceTest(rig.Test):
    def test_autograd_learns_of_what_a_function_writes(self):
        softmax = tilejit.Function("softmax", dtype="f32", N=8)
        weight, saved, other = (normal(2, 8, dtype=torch.float32) for _ in range(3))
        write = softmax.bind(other[:1], saved[1:])
        for launch in (lambda: softmax(other, saved), write, write):
            loss = (weight.requires_grad_() * saved).sum()
            softmax(saved, other)
            loss.backward(retain_graph=True)
            launch()
            with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
                loss.backward()
        with torch.inference_mode():
            x = torch.zeros_like(other)
            softmax(x, x)
        self.assertEqual(x.unique().tolist(), [1 / 8])

    def test_views_are_refused_unchanged_where_pytorch_refuses_them(self):
        softmax = tilejit.Function("softmax", dtype="f32", N=8)
        leaf = normal(2, 8, dtype=torch.float32, grad=True)
        part, _ = (2 * leaf).chunk(2)
        with self.assertRaisesRegex(RuntimeError, "view"):
            softmax(part, part)
        self.assertTrue(torch.equal(part.detach(), 2 * leaf[:1].detach()))
        softmax(torch.zeros_like(leaf)[:1], leaf[:1])
        self.assertEqual(leaf[0].unique().tolist(), [1 / 8])

    def test_an_overwritten_result_has_no_gradient(self):
        softmax = tilejit.Function("softmax", dtype="f32", N=8)
        x = normal(2, 8, dtype=torch.float32, grad=True)
        for result, part in ((2 * x, slice(None)), (2 * x, slice(1, 2)), (x.exp(), slice(None))):
            earlier = result.sum()
            softmax(torch.zeros_like(x)[part], result[part])
            self.assertEqual(result[part].unique().tolist(), [1 / 8])
            with self.assertRaisesRegex(RuntimeError, "argument out has been modified by an inplace operation"):
                result.sum().backward()
        with self.assertRaisesRegex(RuntimeError, "one of the variables needed for gradient computation"):
            earlier.backward()


class ArgumentsTest(rig.Test):
    def test_norms_read_any_view_where_it_lies(self):
        for name, x in {
            "heads of a packed QKV": rig.normal(2, 5, 6, 64)[:, :, 1:4],
            "transposed": rig.normal(2, 3, 5, 128).transpose(1, 2),
            "odd and long": rig.normal(3, 3, 4099)[:2, :2, 2:],
            "broadcast and strided": rig.normal(2, 1, 3, 2, 48).expand(2, 3, 3, 2, 48)[..., ::2],
            "huge and transposed": (rig.normal(2, 3, 40) * 2.0**100).transpose(0, 1),
        }.items():
            weight, of_out = rig.normal(x.shape[-1]).requires_grad_(), rig.normal(*x.shape)
            for norm in (tj.rms_norm, tj.layer_norm, lambda x, weight: tj.add_rms_norm(x, of_out, weight)[0]):  # noqa: B023
                with self.subTest(name):
                    results = []
                    for leaf in (x.contiguous().detach().requires_grad_(), x.detach().requires_grad_()):
                        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
                            out = norm(leaf, weight)
                            results.append([out, *torch.autograd.grad(out, (leaf, weight), of_out)])
                    self.assertNotIn("aten::copy_", {event.name for event in profile.events()})
                    for dense, own in zip(*results, strict=True):
                        self.assert_close(own, dense)

    def test_gradients_change_no_check(self):
        b, one = rig.normal(16, 8), torch.ones(1, device=rig.PLACE)
        layer = rig.integers([[0]] * 3), one.expand(3, 1), *[rig.normal(1, 16, 16)] * 3
        for name, call in (
            ("a_scale", lambda a: tj.gemm(a, b, activation="relu", a_scale=one)),
            ("up_bias", lambda a: tj.gemm(a, b, activation="relu", up_bias=b[0])),
            ("residual", lambda a: tj.gemm(a, b, activation="relu", residual=b[0])),
            ("residual", lambda a: tj.gemm(a, b, activation="relu", residual=b[:3].float())),
            ("up", lambda a: tj.gemm(a, b, up=b[None])),
            ("scale", lambda a: tj.moe(a, *layer, gate_scale=one.expand(1, 16))),
            ("weights", lambda a: tj.moe(a, layer[0], one.expand(3, 2), *layer[2:])),
            ("residual", lambda a: tj.moe(a, *layer, residual=a.float())),
        ):
            for has_gradient in (False, True):
                with self.subTest(name, has_gradient=has_gradient), self.assertRaisesRegex(tilejit.Error, name):
                    call(rig.normal(3, 16).requires_grad_(has_gradient))

    def test_autocast_keeps_a_wide_residual(self):
        x, weights = rig.normal(3, 16), rig.normal(1, 16, 16) / 4
        layer = rig.integers([[0]] * 3), torch.ones(3, 1, device=rig.PLACE), weights, weights, weights
        for residual in (x.half() + 1000, x.float() + 1000):
            for call in (lambda **more: tj.gemm(x, weights[0], **more), lambda **more: tj.moe(x, *layer, **more)):
                with torch.autocast(x.device.type, torch.bfloat16):
                    self.assert_close((call(residual=residual) - residual).bfloat16(), call())


if __name__ == "__main__":
    rig.main()
