"""The gated delta rule's forward pass, with Qwen3-Next's 32 heads of 128.

The peer is five of TileLang's examples in a row: cumulative gates, scaled K K^T, the WY representation, the states
and the output. They have no triangular solve, so the peer is handed its result, while ours is timed with it. The peer
also leaves W, U and each chunk's state in memory, and ours doesn't.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

import tilejit
from catalogue.case import Run, Tensors, Tiling, example, launching
from catalogue.row_scaled import RowScaledCase
from options import sizes

_CHUNK = 64


def _chunked(x: Tensor) -> Tensor:
    """From [batch, length, heads, size] to [batch, heads, chunks, chunk, size], in f32."""
    return torch.unflatten(x.float().transpose(1, 2), 2, (-1, _CHUNK))


def _unchunked(x: Tensor) -> Tensor:
    return x.flatten(2, 3).transpose(1, 2).contiguous()


class GatedDeltaRule(RowScaledCase):
    name = "gated_delta_rule"
    settings = "shape=1x32768x32x128"  # batch, length, heads, head size
    small = "shape=1x192x2x64"
    tilings = (
        {"columns": 64, "stages": 3, "threads": 128},
        {"columns": 64, "stages": 2, "threads": 128},
    )
    # With stages in the recurrence, as in the example's own test, the peer is a quarter faster but wrong.
    peer_tilings = ({"wy_columns": 64, "wy_stages": 0, "stages": 0},)
    tolerance = 5e-2  # Each chunk rounds to bf16 four times in a row.

    def __init__(self, shape: str) -> None:
        batch, length, heads, size = sizes(shape)
        f32 = torch.float32
        self.q, self.k = (F.normalize(self.normal(*sizes(shape), dtype=f32), dim=-1).bfloat16() for _ in "qk")
        self.v = self.normal(*sizes(shape))
        self.gates = F.logsigmoid(self.normal(batch, length, heads, dtype=f32) + 4)  # The state outlasts a chunk.
        self.beta = self.normal(batch, length, heads).sigmoid()
        self.initial = self.normal(batch, heads, size, size, scale=0.1)
        self.scale = size**-0.5
        self.bytes_moved = 4 * self.v.nbytes

    def _inverse(self) -> Tensor:
        k, g = _chunked(self.k), _chunked(self.gates[..., None]).cumsum(-2)
        a = (_chunked(self.beta[..., None]) * (k @ k.mT) * (g - g.mT).exp()).tril(-1)
        identity = torch.eye(_CHUNK, device=self.device)
        inverse: Tensor = torch.linalg.solve_triangular(a + identity, identity.expand_as(a), upper=False)
        return inverse

    def reference(self) -> Tensors:
        q, k, v, beta = map(_chunked, (self.q, self.k, self.v, self.beta[..., None]))
        g, inverse = _chunked(self.gates[..., None]).cumsum(-2), self._inverse()
        w, u = inverse @ (beta * g.exp() * k), inverse @ (beta * v)
        p, last = ((q @ k.mT) * (g - g.mT).exp()).tril(), g[..., -1:, :]
        q, k, decay = q * g.exp(), k * (last - g).exp(), last.exp()
        state, chunks = self.initial.float(), []
        for n in range(q.shape[2]):
            new = u[:, :, n] - w[:, :, n] @ state
            chunks.append(q[:, :, n] @ state + p[:, :, n] @ new)
            state = decay[:, :, n] * state + k[:, :, n].mT @ new
        return [_unchunked(torch.stack(chunks, 2)) * self.scale, state]

    def ours(self, tiling: Tiling) -> Run:
        _, _, heads, size = self.q.shape
        function = tilejit.Function(
            "catalogue_gated_delta_rule", heads=heads, key_size=size, value_size=size, scale=self.scale, **tiling
        )
        inputs = [self.q, self.k, self.v, self.gates, self.beta.float(), self.initial.float()]
        return launching(
            function, inputs, [torch.empty_like(self.v), torch.empty_like(self.initial, dtype=torch.float32)]
        )

    def peer(self, tiling: Tiling) -> Run:
        batch, length, heads, size = self.q.shape
        shape = {"B": batch, "S": length, "H": heads, "chunk_size": _CHUNK}
        keys = {**shape, "DK": size, "input_dtype": "bfloat16", "output_dtype": "bfloat16", "accum_dtype": "float32"}
        both = {**keys, "DV": size, "gate_dtype": "float32", "threads": 128}
        options = {"use_g": True, "use_initial_state": True, "store_final_state": True, "save_new_value": True}
        cumsum = example("gdn/example_cumsum.py").tilelang_chunk_local_cumsum_scalar(**shape, input_dtype="float32")
        kkt = example("gdn/example_chunk_scaled_dot_kkt.py").tilelang_chunk_scaled_dot_kkt_fwd(
            **keys, block_DK=64, threads=128, num_stages=2
        )
        wy = example("gdn/example_wy_fast.py").tilelang_recompute_w_u_fwd(
            **both, block_DK=64, block_DV=tiling["wy_columns"], num_stages=tiling["wy_stages"]
        )
        recurrence = example("gdn/example_chunk_delta_h.py").tilelang_chunk_gated_delta_rule_fwd_h(
            **both, **options, state_dtype="float32", block_DK=32, block_DV=32, num_stages=tiling["stages"]
        )
        output = example("gdn/example_chunk_o.py").tilelang_chunk_fwd_o(
            **both, scale=self.scale, use_g=True, block_DK=size, block_DV=size, num_stages=1
        )
        inverse = _unchunked(self._inverse()).bfloat16()

        def run() -> Tensors:
            g = cumsum(self.gates)
            kkt(self.k, self.beta, g)
            w, u = wy(self.k, self.v, self.beta, g, inverse)
            states, final, new = recurrence(self.k, w, u, g, self.initial)
            return [output(self.q, self.k, new, states, g), final]

        return run
