"""Attention's gradients against f64. Without a GPU they run in the simulator, since that checks the schedule too."""

import contextlib
import itertools
import math

import rig
from rig import PLACE, integers, normal

import torch

import tilejit
import tilejit.torch as tj


def eager(q, k, v, sees, soft_cap=None, sinks=None):
    """The result and the log-sum-exp, in q's dtype. `sees` is [batch, heads, queries, keys], or broadcasts to that."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = (soft_cap * (scores / soft_cap).tanh() if soft_cap else scores).where(sees, -math.inf)
    last = scores.new_full((), -1e4) if sinks is None else sinks[:, None, None]
    scores = torch.cat([scores, last.expand(*scores.shape[:-1], 1)], -1)
    return scores.softmax(-1)[..., :-1] @ v, scores.logsumexp(-1).float()


def band(queries, keys, causal=False, window=0, chunk=0):
    position, key = torch.arange(keys - queries, keys, device=PLACE)[:, None], torch.arange(keys, device=PLACE)
    sees = (key <= position) | (not causal)
    sees &= (position - key).abs() < (window or math.inf)
    return sees & (position // chunk == key // chunk) if chunk else sees


@contextlib.contextmanager
def deterministic(is_on):
    torch.use_deterministic_algorithms(is_on)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class BackwardTest(rig.Test):
    def check(self, ours, theirs, inputs, devices=("sim:sm_90a",), hidden=None):
        """Our error is at most 1.2 times that of eager PyTorch in the same dtype. `hidden` keys hold NaN for us."""
        weights = None

        def gradients(function, tensors):
            nonlocal weights
            leaves = [x.detach().requires_grad_() for x in tensors]
            out = function(*leaves)
            weights = torch.randn_like(out, dtype=inputs[0].dtype) if weights is None else weights
            return torch.autograd.grad(out, leaves, weights.to(out.dtype))

        exact, rounded = gradients(theirs, [x.double() for x in inputs]), gradients(theirs, inputs)
        if hidden is not None:
            inputs = [inputs[0], *(x.masked_fill(hidden[..., None], math.nan) for x in inputs[1:3]), *inputs[3:]]
        for device, is_deterministic in itertools.product([None] if rig.ON_GPU else devices, (False, True)):
            with (
                self.subTest(device=device, deterministic=is_deterministic),
                deterministic(is_deterministic),
                tilejit.simulate(device) if device else contextlib.nullcontext(),
            ):
                for index, (own, want, other) in enumerate(zip(gradients(ours, inputs), exact, rounded, strict=True)):
                    # A sink's gradient is a few numbers, whose errors are a matter of luck.
                    allowed = 1.2 * (other - want).norm() if index < 3 else 0.02 * want.norm()
                    self.assertLessEqual((own - want).norm(), allowed, f"input {index}")

    def check_options(
        self,
        queries=150,
        keys=200,
        heads=(2, 1),
        sizes=(64, 64),
        dtype=torch.bfloat16,
        devices=("sim:sm_90a",),
        sees=True,
        **options,
    ):
        shapes = (queries, heads[0], sizes[0]), (keys, heads[1], sizes[0]), (keys, heads[1], sizes[1])
        inputs = [normal(1, *shape, dtype=dtype).transpose(1, 2) for shape in shapes]
        if sees is True:
            sees = band(
                queries, keys, **{name: options[name] for name in ("causal", "window", "chunk") if name in options}
            )
        hidden = ~sees.expand(1, heads[0], -1, -1).reshape(1, heads[1], -1, keys).any(2)
        self.check(
            lambda *x: tj.attention(*x, **options),
            lambda *x: eager(*x, sees, options.get("soft_cap"))[0],
            inputs,
            devices,
            hidden,
        )

    def test_full_and_causal_with_gqa(self):
        self.check_options(heads=(2, 2), dtype=torch.float16)
        self.check_options(heads=(6, 2), queries=70, keys=140, causal=True, devices=("sim:sm_90a", "sim:sm_80"))
        self.check_options(queries=140, keys=9, causal=True)
        self.check_options(queries=270, keys=330, sizes=(32, 32), causal=True)  # a pair of key tiles, and a lone one

    def test_head_sizes(self):
        for sizes in ((8, 8), (72, 72), (128, 128), (192, 128), (256, 256)):
            with self.subTest(sizes):
                self.check_options(70, 80, (1, 1), sizes, causal=True, devices=("sim:sm_90a", "sim:sm_86"))

    def test_windows_chunks_and_the_soft_cap(self):
        self.check_options(keys=330, causal=True, window=40, soft_cap=1.5)
        self.check_options(keys=300, window=30)
        self.check_options(keys=300, chunk=100)

    def test_padding_on_a_static_cache(self):
        sees = torch.nn.functional.pad(band(150, 170, causal=True), (0, 130))
        sees[:, :25] = False
        self.check_options(keys=300, causal=True, lengths=integers([170]), key_ranges=integers([[25, 300]]), sees=sees)

    def test_masks(self):
        blocks = torch.tensor([[1, 0, 0, 1], [0, 0, 1, 1], [0, 0, 0, 0]], device=PLACE).bool()
        sees = blocks.repeat_interleave(64, 0).repeat_interleave(64, 1)[:150, :200]
        self.check_options(block_mask=blocks[None, None], mask_block=64, sees=sees)
        mask = torch.rand(1, 2, 150, 300, device=PLACE) < 0.5
        mask[..., :128, :128], mask[..., 128:256], mask[..., 299], mask[..., 149, :] = True, False, False, False
        self.check_options(keys=300, mask=mask, sees=mask)
        self.check_options(
            keys=300, causal=True, mask=mask[:, :1, :1], sees=mask[:, :1, :1] & band(150, 300, causal=True)
        )

    def test_sinks_and_the_log_sum_exp(self):
        def joined(out, logs):
            return torch.cat([out, logs[..., None].to(out.dtype)], -1)

        self.check(
            lambda q, k, v, sinks: joined(*tj.attention(q, k, v, causal=True, sinks=sinks, log_sum_exp=True)),
            lambda q, k, v, sinks: joined(*eager(q, k, v, band(140, 140, causal=True), sinks=sinks)),
            [normal(2, 2, 140, 64), normal(2, 1, 140, 64), normal(2, 1, 140, 64), normal(2) + 2],
        )

    def test_packed_sequences(self):
        query_starts, key_starts = [2, 133, 133, 138, 200], [1, 150, 160, 160, 230]
        sees = torch.zeros(205, 240, dtype=torch.bool, device=PLACE)
        for queries, keys in zip(itertools.pairwise(query_starts), itertools.pairwise(key_starts), strict=True):
            sees[slice(*queries), slice(*keys)] = band(queries[1] - queries[0], keys[1] - keys[0], causal=True)
        starts = {"query_starts": integers(query_starts), "key_starts": integers(key_starts)}
        self.check(
            lambda q, k, v, sinks: tj.attention(q, k, v, causal=True, sinks=sinks, **starts),
            lambda *x: eager(*(y.transpose(0, 1)[None] for y in x[:3]), sees, sinks=x[3])[0][0].transpose(0, 1),
            [normal(205, 2, 64), normal(240, 1, 64), normal(240, 1, 64), normal(2) + 2],
            hidden=~sees.any(0)[:, None],
        )

    def test_the_workspace_is_linear_in_the_length(self):
        def workspace(length):
            x, logs = normal(1, 2, 1, 64).expand(-1, -1, length, -1), torch.empty(1, 2, length, device=PLACE)
            written = {f"{name}_gradient": torch.empty_like(x) for name in "qkv"}
            return tilejit.Operation("attention_backward").workspace_bytes(
                q=x, k=x, v=x, out=x, log_sum_exp=logs, out_gradient=x, **written
            )

        self.assertEqual(workspace(131_072), 128 * workspace(1024))

    @rig.needs_gpu
    def test_the_peak_memory_is_linear_in_the_length(self):
        def peak(length):
            q, k, v = (normal(1, 4, length, 128, grad=True) for _ in range(3))
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            torch.autograd.grad(tj.attention(q, k, v, causal=True), (q, k, v), q)
            return torch.cuda.max_memory_allocated() - before

        self.assertLessEqual(peak(131_072), 16 * peak(8192))

    @rig.needs_gpu
    def test_the_deterministic_mode_repeats_its_bits(self):
        q, k, v = (normal(2, 8, 2048, 128, grad=True) for _ in range(3))
        with deterministic(True):
            first, second = (
                torch.autograd.grad(tj.attention(q, k, v, causal=True).square().sum(), q)[0] for _ in range(2)
            )
        self.assertTrue(torch.equal(first, second))


if __name__ == "__main__":
    rig.main()
