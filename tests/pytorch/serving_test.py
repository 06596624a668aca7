"""The rotary embedding and paged attention against transformers and PyTorch."""

import math

import rig
from rig import PLACE, integers, normal

import torch
from transformers.models.gemma3.modeling_gemma3 import Gemma3RMSNorm
from transformers.models.gptj.modeling_gptj import apply_rotary_pos_emb as rotate_neighbours
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb as rotate_halves

import tilejit
import tilejit.torch as tj


def angle_table(rows, size):
    angles = torch.arange(rows, device=PLACE)[:, None] * 1e4 ** -(torch.arange(0, size, 2, device=PLACE) / size)
    return torch.cat([angles.cos(), angles.sin()], 1)


def rotated(x, table, positions, interleaved=False, start=0):
    cos, sin = table[positions.long()][None].chunk(2, -1)
    out = x.float().clone()
    part = out[None, :, :, start : start + table.shape[1]]
    if interleaved:
        part[:] = rotate_neighbours(part, sin, cos)
    else:
        part[:] = rotate_halves(part, part, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2), unsqueeze_dim=2)[0]
    return out


def attend(q, k, v, window=0, soft_cap=None, sinks=None):
    """One causal sequence of [rows, heads, size], in q's dtype."""
    k, v = (x.to(q.dtype).repeat_interleave(q.shape[1] // x.shape[1], 1).transpose(0, 1) for x in (k, v))
    scores = q.transpose(0, 1) @ k.mT * q.shape[-1] ** -0.5
    scores = soft_cap * (scores / soft_cap).tanh() if soft_cap else scores
    keys = torch.arange(k.shape[1], device=PLACE)
    distances = keys[len(keys) - len(q) :, None] - keys
    scores = scores.where((distances >= 0) & (distances < (window or math.inf)), -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.to(q.dtype)[:, None, None].expand(-1, len(q), 1)], -1)
    return (scores.softmax(-1)[..., : len(keys)] @ v).transpose(0, 1)


class RotaryTest(rig.Test):
    def test_pairings_and_partial_rotation(self):
        positions = torch.tensor([0, 49, 7], device=PLACE)
        for size, rotary_size, start, interleaved in ((128, 128, 0, False), (80, 32, 0, False), (576, 64, 512, True)):
            with self.subTest(size=size):
                q, k = normal(3, 13, size).split([10, 3], 1)
                table = angle_table(50, rotary_size)
                exact = [rotated(x, table, positions, interleaved, start) for x in (q, k)]
                tj.rope_and_append(q, k, table, positions, interleaved=interleaved, rotary_start=start)
                self.assert_close(q, exact[0])
                self.assert_close(k, exact[1])

    def test_norms_and_an_fp8_cache(self):
        q, k, v = normal(3, 8, 64).split([4, 2, 2], 1)
        positions, slots, table = integers([5, 6, 0]), torch.tensor([9, -1, 2], device=PLACE), angle_table(8, 64)
        weights, norm = (normal(64), normal(64)), Gemma3RMSNorm(64).to(PLACE).requires_grad_(False)
        exact = []
        for x, weight in zip((q, k), weights, strict=True):
            norm.weight[:] = weight
            exact.append(rotated(norm(x.float()), table, positions))
        q *= 2.0**100
        caches = torch.ones(2, 3, 4, 2, 64, device=PLACE).to(torch.float8_e4m3fn)
        k_scale, v_scale = torch.tensor([0.5, 0.03], device=PLACE), torch.tensor(0.25, device=PLACE)
        tj.rope_and_append(
            q,
            k,
            table,
            positions,
            slots=slots,
            k_cache=caches[0],
            v=v,
            v_cache=caches[1],
            norm_offset=1,
            k_scale=k_scale,
            v_scale=v_scale,
            q_norm=weights[0],
            k_norm=weights[1],
        )
        self.assert_close(q, exact[0])
        self.assert_close(k, exact[1])
        stored = torch.ones(2, 12, 2, 64, device=PLACE)
        stored[:, [9, 2]] = torch.stack([k / k_scale[:, None], v.float() / v_scale])[:, [0, 2]].clamp(-448, 448)
        self.assertTrue(torch.equal(caches.float().flatten(1, 2), stored.to(caches.dtype).float()))

    def test_a_position_outside_the_table_shows(self):
        q, k = normal(1, 1, 8), normal(1, 1, 8)
        if rig.ON_GPU:
            tj.rope_and_append(q, k, angle_table(4, 8), integers([4]))
            self.assertTrue(q.isnan().all() and k.isnan().all())
        else:
            with self.assertRaisesRegex(tilejit.Error, "cos_sin has no row"):
                tj.rope_and_append(q, k, angle_table(4, 8), integers([4]))


class PagedTest(rig.Test):
    def assert_as_accurate_as_pytorch(self, out, q, k, v, **options):
        exact = attend(q.double(), k, v, **options)
        ours, theirs = ((result - exact).square().mean().sqrt() for result in (out, attend(q, k, v, **options)))
        self.assertLessEqual(ours, 1.2 * theirs)

    def test_a_compiled_step_plans_once_for_layers_of_two_kinds(self):
        table, angles, sinks = integers([[3, 0, 1], [2, 4, -1]]), angle_table(48, 64), normal(4)
        lengths, starts = integers([40, 21]), integers([0, 1, 22])
        positions = integers([39, *range(21)])
        slots = table[integers([0] + [1] * 21), positions // 16] * 16 + positions % 16
        caches, qkv = normal(2, 5, 16, 2, 64), normal(23, 8, 64)

        def step(qkv, k_cache, v_cache):
            q, k, v = qkv.clone().split([4, 2, 2], 1)
            tj.rope_and_append(
                q[:22], k[:22], angles, positions, slots=slots, k_cache=k_cache, v=v[:22], v_cache=v_cache
            )
            call = q, k_cache, v_cache, table, lengths
            plan = tj.plan_attention(*call, query_starts=starts)
            local = tj.paged_attention(*call, query_starts=starts, plan=plan, window=9, sinks=sinks)
            return q, local, tj.paged_attention(*call, query_starts=starts, plan=plan, soft_cap=2.0)

        k_cache, v_cache = (cache.clone() for cache in caches)
        q, local, capped = rig.compiled(step)(qkv, k_cache, v_cache)
        self.assertTrue(torch.equal(capped, step(qkv, *caches)[2]))
        self.assertFalse(local[22].any())
        for pages, length, rows in ((table[0], 40, slice(0, 1)), (table[1], 21, slice(1, 22))):
            k, v = (cache[pages].flatten(0, 1)[:length] for cache in (k_cache, v_cache))
            self.assertTrue(torch.equal(v[-1], qkv[rows, 6:][-1]))
            self.assert_as_accurate_as_pytorch(local[rows], q[rows], k, v, window=9, sinks=sinks)
            self.assert_as_accurate_as_pytorch(capped[rows], q[rows], k, v, soft_cap=2.0)

    def test_an_fp8_cache_of_128k_keys_is_summed_in_f32(self):
        q, scale = normal(1, 8, 64), torch.tensor(0.5, device=PLACE)
        k, v = (normal(2048, 64, 1, 64, dtype=torch.float8_e4m3fn) for _ in range(2))
        table = torch.arange(2048, device=PLACE).int()[None]
        out = tj.paged_attention(q, k, v, table, integers([131_072]), k_scale=scale, v_scale=scale)
        self.assert_as_accurate_as_pytorch(out, q, *(x.float().flatten(0, 1) * scale for x in (k, v)))

    def test_mla_takes_a_view_of_the_keys(self):
        q, cache = normal(1, 16, 576), normal(2, 64, 1, 576)
        out = tj.paged_attention(q, cache, cache[..., :512], integers([[0, 1]]), integers([100]))
        keys = cache.flatten(0, 1)[:100]
        self.assert_as_accurate_as_pytorch(out, q, keys, keys[..., :512])

    def test_attention_on_a_padded_static_cache(self):
        q, k, v = normal(1, 3, 2, 72), normal(1, 200, 1, 72), normal(1, 200, 1, 40)
        mask = torch.tensor([True, False], device=PLACE)[None, None, None]
        out = tj.attention(*(x.transpose(1, 2) for x in (q, k, v)), causal=True, lengths=integers([90]),
                           key_ranges=integers([[5, 200]]), block_mask=mask).transpose(1, 2)  # fmt: skip
        self.assertTrue(out.is_contiguous())
        self.assert_as_accurate_as_pytorch(out[0], q[0], k[0, 5:90], v[0, 5:90])


if __name__ == "__main__":
    rig.main()
