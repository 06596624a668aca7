"""What the suites on a paged KV cache share."""

import dataclasses
import functools
import itertools
import math

import torch
from torch import Tensor

import tilejit
from attention_tools import eager, hide_outside_band
from method import DEVICE, Launch, normal

LAYERS = 32  # that share one plan


@dataclasses.dataclass
class PagedBatch:
    """Sequences of so many queries and keys each, in shuffled pages."""

    queries: list[int]
    lengths: list[int]
    heads: int = 32
    key_heads: int = 8
    size: int = 128
    latent: int = 0  # With MLA, the values are so many of a key's first elements.
    page: int = 16
    window: int = 0
    fp8: bool = False

    def __post_init__(self) -> None:
        counts = [math.ceil(length / self.page) for length in self.lengths]
        self.pages = torch.randperm(sum(counts), device=DEVICE).int().split(counts)
        dtype = torch.float8_e4m3fn if self.fp8 else torch.bfloat16
        self.q = normal(sum(self.queries), self.heads, self.size, dtype="bf16")
        self.k = normal(sum(counts), self.page, self.key_heads, self.size, dtype="bf16").to(dtype)
        self.v = self.k[..., : self.latent] if self.latent else normal(*self.k.shape, dtype="bf16").to(dtype)
        self.out = self.q.new_empty(len(self.q), self.heads, self.v.shape[-1])

    def launches(self, copies: int, **tuning: str) -> list[Launch]:
        """A step's layers, over so many copies of the cache. The first also makes the plan."""
        table = torch.nn.utils.rnn.pad_sequence(list(self.pages), batch_first=True, padding_value=-1)
        starts = table.new_tensor([0, *itertools.accumulate(self.queries)]) if max(self.queries) > 1 else None
        step: dict[str, object] = {"q": self.q, "block_table": table, "lengths": table.new_tensor(self.lengths)}
        step |= {"query_starts": starts, "window": self.window} | {key: int(value) for key, value in tuning.items()}
        planner, attention = tilejit.Operation("plan_attention"), tilejit.Operation("paged_attention")
        step["plan"] = table.new_empty(planner.output_shape(**step, k=self.k, v=self.v))
        scale = torch.ones(1, device=DEVICE) if self.fp8 else None
        caches = [(self.k, self.v)]
        for _ in range(copies - 1):
            k = self.k.clone()
            caches.append((k, k[..., : self.latent] if self.latent else self.v.clone()))
        layers = [
            functools.partial(attention, **step, k=k, v=v, out=self.out, k_scale=scale, v_scale=scale)
            for k, v in itertools.islice(itertools.cycle(caches), LAYERS)
        ]
        return [lambda: (planner(**step, k=self.k, v=self.v), layers[0]()), *layers[1:]]

    def sequence(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Its q, k and v as [1, heads, rows, size], in bf16."""
        pages, length = self.pages[index], self.lengths[index]
        k, v = (x.view(torch.uint8)[pages].view(x.dtype).flatten(0, 1)[:length].bfloat16() for x in (self.k, self.v))
        q = self.q.split(self.queries)[index]
        return q.transpose(0, 1)[None], k.transpose(0, 1)[None], v.transpose(0, 1)[None]

    def outputs(self) -> list[tuple[Tensor, Tensor]]:
        def causal(scores: Tensor, _batch: int, _head: int) -> Tensor:
            return hide_outside_band(scores, True, self.window)

        exact = [eager(*self.sequence(index), causal)[0][0].transpose(0, 1) for index in range(len(self.lengths))]
        return [(self.out, torch.cat(exact))]

    def bytes_moved(self, first: int = 0) -> int:
        """By the sequences from `first` on."""
        pairs = list(zip(self.queries, self.lengths, strict=True))[first:]
        seen = sum(min(length, self.window + queries - 1) if self.window else length for queries, length in pairs)
        per_key = self.k[0, 0].nbytes * (1 if self.latent else 2)
        return seen * per_key + sum(self.queries[first:]) * (self.q[0].nbytes + self.out[0].nbytes)
