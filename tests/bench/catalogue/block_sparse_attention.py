"""A causal prefill at Llama-3-8B's 32 heads of 128, in which each block of 64 queries sees 16 blocks of keys."""

import math

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, distance, example, launching
from options import sizes

BLOCK = 64  # the only one that TileLang's examples have


class BlockSparseAttention(Case):
    name = "block_sparse_attention"
    settings = "shape=1x32x8192x128 picks=16"
    small = "shape=1x2x256x64 picks=3"
    tilings = (
        {"stages": 2, "q_in_registers": False, "persistent": True},
        {"stages": 2, "q_in_registers": False, "persistent": False},
        {"stages": 2, "q_in_registers": True, "persistent": True},
        {"stages": 1, "q_in_registers": False, "persistent": True},
        {"stages": 0, "q_in_registers": False, "persistent": False},
    )
    # It has two examples, whose tiles are fixed.
    peer_tilings = ({"example": "blocksparse_attention"}, {"example": "seer_attention"})

    def __init__(self, shape: str, picks: str) -> None:
        batch, heads, length, size = sizes(shape)
        self.q, self.k, self.v = (self.normal(batch, heads, length, size, dtype=torch.float16) for _ in range(3))
        blocks = math.ceil(length / BLOCK)
        # Its own block, the first one, and random earlier ones.
        appeal = torch.rand(batch, heads, blocks, blocks, device=self.device) + 1
        appeal[..., 0] = 3
        appeal = (appeal + 2 * torch.eye(blocks, device=self.device)).tril()
        chosen = appeal.topk(min(int(picks), blocks)).indices
        self.mask = torch.zeros_like(appeal).scatter_(-1, chosen, 1.0).tril().bool()
        self.bytes_moved = 4 * self.q.nbytes
        self.flops = 4 * BLOCK * BLOCK * size * batch * heads * sum(min(row + 1, int(picks)) for row in range(blocks))

    def reference(self) -> Tensors:
        length, size = self.q.shape[2:]
        block_of = torch.arange(length, device=self.device) // BLOCK
        heads = []
        for q, k, v, mask in zip(*(x.flatten(0, 1) for x in (self.q, self.k, self.v, self.mask)), strict=True):
            scores = q.float() @ k.float().T / math.sqrt(size)
            visible = mask[block_of][:, block_of].tril()
            heads.append(scores.masked_fill_(~visible, -math.inf).softmax(-1) @ v.float())
        return [torch.stack(heads).view(self.q.shape)]

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        return distance(outputs[0], wanted[0], floor=0.25)  # means of a thousand values are small

    def ours(self, tiling: Tiling) -> Run:
        _, heads, length, size = self.q.shape
        function = tilejit.Function(
            "catalogue_block_sparse_attention",
            heads=heads,
            key_heads=heads,
            length=length,
            head_size=size,
            dtype=self.q.dtype,
            causal=True,
            block=BLOCK,
            **tiling,
        )
        return launching(function, [self.q, self.k, self.v, self.mask], [torch.empty_like(self.q)])

    def peer(self, tiling: Tiling) -> Run:
        batch, heads, length, size = self.q.shape
        blocks = self.mask.shape[-1]
        if tiling["example"] == "seer_attention":
            mask = self.mask.to(torch.int8)
            module = example("seer_attention/block_sparse_attn_tilelang.py")
            kernel = module.blocksparse_flashattn(batch, heads, length, length, size, blocks, True)
        else:
            # It doesn't compile for boolean rows that can be loaded 8 or 16 at a time.
            padding = (4 - blocks) % 8
            mask = torch.nn.functional.pad(self.mask, (0, padding, 0, padding))
            module = example("blocksparse_attention/example_tilelang_block_sparse_attn.py")
            kernel = module.blocksparse_flashattn(batch, heads, length, size, blocks + padding, True)
        return lambda: [kernel(self.q, self.k, self.v, mask)]
