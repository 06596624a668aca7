"""Sampling against transformers' filters."""

import math

import rig
from rig import PLACE, integers, normal

import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import tilejit
import tilejit.torch as tj

DRAWS = 200_000 if rig.ON_GPU else 1500


def seeds_for(rows):
    return torch.arange(rows, device=PLACE) * 7919


def filtered(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """Each row's probabilities, by transformers."""
    scores = TemperatureLogitsWarper(temperature)(None, logits.double())
    for applies, warper, setting in (
        (top_k > 0, TopKLogitsWarper, top_k),
        (top_p < 1, TopPLogitsWarper, top_p),
        (min_p > 0, MinPLogitsWarper, min_p),
    ):
        scores = warper(setting)(None, scores) if applies else scores
    return scores.softmax(-1)


class SampleTest(rig.Test):
    def assert_drawn_from(self, tokens, probabilities):
        """A chi-squared test at a level of 0.001, with rare tokens pooled."""
        counts, expected = tokens.bincount(minlength=len(probabilities)).double(), probabilities * len(tokens)
        self.assertEqual(counts[expected == 0].sum(), 0)
        order = expected.argsort(descending=True)
        starts = expected[order].cumsum(0) - expected[order]
        pools = (starts.clamp(max=len(tokens) - 20) // 20).unique_consecutive(return_inverse=True)[1]
        counts, expected = (pools.bincount(values[order]) for values in (counts, expected))
        counts, expected = counts[expected > 0], expected[expected > 0]
        self.assertGreater(len(counts), 2)
        statistic = ((counts - expected) ** 2 / expected).sum()
        self.assertGreater(torch.special.gammaincc(statistic.new_tensor((len(counts) - 1) / 2), statistic / 2), 0.001)

    def test_frequencies_match_transformers(self):
        logits = 2 * normal(1, 300, dtype=torch.float32)
        for settings in (
            {"temperature": 1.3},
            {"top_k": 7},
            {"top_p": 0.6},
            {"min_p": 0.1},
            {"temperature": 2.0, "top_k": 40, "top_p": 0.8, "min_p": 0.3},
        ):
            with self.subTest(**settings):
                tokens = tj.sample(logits.expand(DRAWS, -1), **settings, seeds=seeds_for(DRAWS), positions=3)
                self.assert_drawn_from(tokens, filtered(logits, **settings)[0])

    def test_one_seed_gives_independent_draws_at_each_position(self):
        logits, positions = normal(1, 20), torch.arange(DRAWS, device=PLACE).int()
        tokens = tj.sample(logits.expand(DRAWS, -1), seeds=seeds_for(1), positions=positions)
        self.assert_drawn_from(tokens, filtered(logits)[0])

    def test_filters_keep_exactly_transformers_tokens_in_a_real_vocabulary(self):
        # A draft that its own model hardly ever picks is accepted if, and only if, it is kept.
        logits, rare = 3 * normal(1, 151_936, dtype=torch.float32), torch.full((1, 151_936), 1e-30, device=PLACE)
        order = logits[0].argsort(descending=True)
        for settings in ({"top_k": 50, "top_p": 0.9}, {"top_k": 5000}, {"top_p": 0.9}, {"min_p": 0.01}):
            with self.subTest(**settings):
                kept = int(filtered(logits, **settings).count_nonzero())
                drafts = order[kept - 1 : kept + 1].int()
                tokens = tj.sample(logits.expand(2, -1), **settings, seeds=seeds_for(2), positions=0, drafts=drafts,
                                   draft_probs=rare.expand(2, -1))  # fmt: skip
                self.assertEqual((tokens == drafts).tolist(), [True, False])
                self.assertIn(tokens[1], order[:kept])

    def test_speculation_keeps_the_distribution(self):
        logits, guess = normal(1, 30, dtype=torch.float32), normal(1, 30, dtype=torch.float32).softmax(-1)
        drafts = guess[0].multinomial(DRAWS, replacement=True).int()
        tokens = tj.sample(logits.expand(DRAWS, -1), top_k=20, seeds=seeds_for(DRAWS), positions=0, drafts=drafts,
                           draft_probs=guess.expand(DRAWS, -1))  # fmt: skip
        target = filtered(logits, top_k=20)[0]
        self.assert_drawn_from(tokens, target)
        overlap = float(torch.minimum(target, guess[0]).sum())
        self.assertAlmostEqual(float((tokens == drafts).double().mean()), overlap, delta=2 / math.sqrt(DRAWS))

    def test_the_drafter_may_have_the_same_seed(self):
        target, guess = torch.tensor([[0.05, 0.475, 0.475], [0.6, 0.2, 0.2]], device=PLACE)[:, None].expand(2, DRAWS, 3)
        settings = {"seeds": seeds_for(DRAWS), "positions": 7}
        drafts = tj.sample(guess.log(), **settings)
        self.assert_drawn_from(
            tj.sample(target.log(), **settings, drafts=drafts, draft_probs=guess), target[0].double()
        )
        mistaken = tj.sample(
            target[:2].log(), seeds=seeds_for(2), positions=7, drafts=drafts[:2], draft_probs=guess[:2].log()
        )
        self.assertEqual(mistaken.tolist(), [-1, -1])

    def test_a_sequence_accepts_drafts_up_to_the_first_miss(self):
        logits = torch.eye(8, device=PLACE)
        drafts, starts = integers([0, 5, 2, -1, 4, 5, -1, -1]), integers([0, 4, 7, 7, 8])
        tokens, accepted = tj.sample(logits, drafts=drafts, row_starts=starts)
        self.assertEqual((tokens.tolist(), accepted.tolist()), (list(range(8)), [1, 2, 0, 0]))

    def test_penalties_bias_and_mask_come_first(self):
        rows, vocabulary = 40, 2100
        logits, bias = normal(rows, vocabulary), normal(rows, vocabulary, dtype=torch.float32)
        best = (logits + bias).topk(12).indices
        history, prompt = best[:, torch.randint(6, (700,))].int(), best[:, 4:8].int()
        history[:, 3:600] = -1
        bits = torch.rand(rows, 66, 32, device=PLACE) < 0.8
        allowed = (bits.long() << torch.arange(32, device=PLACE)).sum(-1).int()
        frequency, repetition = torch.linspace(-0.02, 0.05, rows, device=PLACE), 1.1

        generated = history[:, history[0] >= 0].long()
        scores = RepetitionPenaltyLogitsProcessor(repetition)(torch.cat([prompt, generated], 1), logits + bias)
        counts = torch.zeros_like(scores).scatter_add(1, generated, torch.ones_like(generated).float())
        scores = (scores - frequency[:, None] * counts - 0.2 * (counts > 0)).where(
            bits.flatten(1)[:, :vocabulary], -math.inf
        )
        tokens = tj.sample(
            logits,
            bias=bias,
            allowed=allowed,
            history=history,
            prompt=prompt,
            repetition_penalty=repetition,
            frequency_penalty=frequency,
            presence_penalty=0.2,
        )
        self.assertEqual(tokens.tolist(), scores.argmax(-1).tolist())

    def test_log_probs(self):
        for vocabulary, dtype in ((3, torch.float16), (50_257, torch.float32)):
            with self.subTest(vocabulary):
                logits, tokens = 4 * normal(3, vocabulary, dtype=dtype), integers([0, vocabulary - 1, -1])
                logits[0] += 1000
                exact = logits.double().log_softmax(-1)
                own, top_tokens, top = tj.log_probs(logits, tokens, top=5)
                self.assert_close(own[:2], exact[[0, 1], [0, -1]])
                self.assertTrue(own[2].isnan())
                self.assertTrue(torch.equal(tj.log_probs(logits, tokens)[:2], own[:2]))
                values, indices = exact.topk(min(vocabulary, 5))
                self.assertTrue(torch.equal(top_tokens[:, :vocabulary], indices.int()))
                self.assert_close(top[:, :vocabulary], values)
                self.assertTrue((top_tokens[:, vocabulary:] == -1).all() and top[:, vocabulary:].isneginf().all())

    def test_settings_that_would_be_ignored_are_refused(self):
        logits = normal(2, 10)
        for message, settings in {
            "temperature is given, but it needs seeds": {"temperature": 0.7},
            "positions is missing": {"seeds": seeds_for(2)},
            "frequency_penalty is given, but it needs history": {"frequency_penalty": 1.0},
            "argument top_k .*f32": {"top_k": 2.5, "seeds": seeds_for(2), "positions": 0},
            "argument seeds": {"seeds": seeds_for(3), "positions": 0},
        }.items():
            with self.subTest(message), self.assertRaisesRegex(tilejit.Error, message):
                tj.sample(logits, **settings)


if __name__ == "__main__":
    rig.main()
