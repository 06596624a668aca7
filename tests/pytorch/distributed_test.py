"""Tensor parallelism and FSDP2 in two processes over gloo, on a CPU device, against one process."""

import copy
import os
import subprocess
import sys
import unittest

import rig

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

import tilejit.torch as tj

SHAPES = {"gain": (32,), "bias": (32,), "q": (32, 32), "k": (16, 32), "v": (16, 32), "o": (32, 32), "sinks": (4,)}
SHAPES |= {"gate": (48, 32), "up": (48, 32), "down": (32, 48)}
MEGATRON = {**dict.fromkeys(["q", "k", "v", "sinks", "gate", "up"], Shard(0)), "o": Shard(1), "down": Shard(1)}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        for name, shape in SHAPES.items():
            self.register_parameter(name, nn.Parameter(rig.normal(*shape) * 0.2 + (name == "gain")))

    def forward(self, x):
        normed = tj.rms_norm(x, self.gain)
        q, k, v = (
            tj.gemm(normed, weight.T).unflatten(-1, (-1, 8)).transpose(1, 2) for weight in (self.q, self.k, self.v)
        )
        x = x + tj.gemm(tj.attention(q, k, v, causal=True, sinks=self.sinks).transpose(1, 2).flatten(2), self.o.T)
        hidden = tj.gemm(tj.layer_norm(x, self.gain, self.bias), self.gate.T, activation="silu", up=self.up.T)
        return x + tj.gemm(hidden, self.down.T)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class RankTest(rig.Test):
    """Runs in each process."""

    def setUp(self):
        super().setUp()
        self.mesh, self.alone, self.x = init_device_mesh("cpu", (2,)), Block(), rig.normal(2, 6, 32)
        self.block, self.out = copy.deepcopy(self.alone), self.alone(self.x)
        self.out.float().square().sum().backward()

    def assert_same(self, ours, expected):
        self.assertLess((whole(ours) - expected).float().norm(), 0.02 * expected.float().norm())

    def check_sharded(self, placements, of_x):
        for name, weight in self.alone.named_parameters():
            setattr(
                self.block,
                name,
                nn.Parameter(distribute_tensor(weight.detach(), self.mesh, [placements.get(name, Replicate())])),
            )
        out = self.block(distribute_tensor(self.x, self.mesh, [of_x]))
        self.assert_same(out, self.out)
        out.full_tensor().float().square().sum().backward()
        for own, alone in zip(self.block.parameters(), self.alone.parameters(), strict=True):
            self.assert_same(own.grad, alone.grad)

    def test_tensor_parallel(self):
        self.check_sharded(MEGATRON, Replicate())

    def test_sequence_parallel(self):
        self.check_sharded(MEGATRON, Shard(1))

    def test_data_parallel(self):
        self.check_sharded({}, Shard(0))

    def test_sharded_operands_need_no_communication(self):
        def on(tensor, placement):
            return distribute_tensor(tensor, self.mesh, [placement])

        x, weight, heads = self.x, self.alone.gate.detach(), rig.normal(1, 4, 5, 8)
        rows, table, positions = heads[0].transpose(0, 1), rig.normal(5, 8), rig.integers([4, 3, 2, 1, 0])
        for function, inputs, placements, result in (
            (tj.gemm, (x, weight.T), (Replicate(), Shard(1)), Shard(2)),
            (tj.gemm, (x, weight.T), (Shard(2), Shard(0)), Partial()),
            (tj.softmax, (x,), (Shard(1),), Shard(1)),
            (lambda *qkv: tj.attention(*qkv), (heads, heads[:, :2], heads[:, 2:]), [Shard(1)] * 3, Shard(1)),
            (
                lambda *all: tj.rope(*all)[0],
                (rows, rows, table, positions),
                [Shard(1)] * 2 + [Replicate()] * 2,
                Shard(1),
            ),
        ):
            sharded = [on(*pair) for pair in zip(inputs, placements, strict=True)]
            with CommDebugMode() as mode:
                out = function(*sharded)
            self.assertEqual((mode.get_total_counts(), out.placements), (0, (result,)))
            self.assert_same(out, function(*inputs))
        with torch.no_grad():  # An activation can't follow a partial sum, and MQA's one KV head can't be split.
            self.assert_same(
                tj.gemm(on(x, Shard(2)), on(weight.T, Shard(0)), activation="relu"), tj.gemm(x, weight.T).relu()
            )
            lone = heads[:, :1]
            self.assert_same(
                tj.attention(on(heads, Shard(1)), *[on(lone, Replicate())] * 2), tj.attention(heads, lone, lone)
            )

    def test_fsdp2(self):
        fully_shard(self.block.float(), mesh=self.mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
        (2 * self.block(self.x.chunk(2)[distributed.get_rank()]).float().square().sum()).backward()
        for own, alone in zip(self.block.parameters(), self.alone.parameters(), strict=True):
            self.assert_same(own.grad, alone.grad)

    def test_compiled(self):
        x, weight = (
            distribute_tensor(self.x, self.mesh, [Shard(1)]),
            distribute_tensor(self.alone.q.detach(), self.mesh, [Replicate()]),
        )
        out = rig.compiled(lambda x, weight: tj.gemm(tj.rms_norm(x), weight.T))(x, weight)
        self.assert_same(out, tj.gemm(tj.rms_norm(self.x), self.alone.q.T))


if __name__ == "__main__":
    if rig.ON_GPU:
        sys.exit(rig.SKIPPED)
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        succeeded = unittest.main(exit=False, failfast=True).result.wasSuccessful()
        distributed.destroy_process_group()
        sys.exit(not succeeded)
    torchrun = [sys.executable, "-B", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    sys.exit(
        subprocess.run(
            [*torchrun, "--nproc-per-node=2", __file__], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        ).returncode
    )
