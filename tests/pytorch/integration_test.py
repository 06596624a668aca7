"""The operators in torch.compile, on streams and in graphs; other libraries' arrays; bundles."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import types
import unittest
from pathlib import Path

import rig
from rig import integers, normal

import numpy
import torch

import tilejit
import tilejit.torch as tj

COMMAND = sys.argv.pop(1)
ops = torch.ops.tilejit


def examples():
    """Arguments for each operator. Those that have gradients ask for them."""
    x, vector, q, pages = normal(2, 3, 40), normal(40), normal(2, 9, 2, 64).transpose(1, 2), normal(3, 8, 1, 64)
    per_row = normal(2, 3, dtype=torch.float32)
    a, b, c, w = (tensor.clone().requires_grad_() for tensor in (x, x + 1, vector, normal(40, 40)))
    fp8 = tj.pack_weights(normal(40, 40).to(torch.float8_e4m3fn), vector, format="fp8", group_size=-1)
    experts, chosen = normal(2, 40, 40), integers([[0, 1], [1, 0], [1, -1]])
    paged = q[:, :, 0], pages, pages, integers([[0, 2], [1, 0]]), integers([11, 3])
    attending = q, q, q, *[None] * 9, True, 0, 0, 0.0, 128
    return {
        "softmax": (a,),
        "rms_norm": (a, c, 1e-5),
        "add_rms_norm": (a, b, c, 1e-5),
        "layer_norm": (a, None, c, 1e-5),
        "rms_norm_backward": (x, per_row, x, vector, True),
        "layer_norm_backward": (x, per_row, per_row, x, vector, False, True),
        "gemm": (a, w, torch.bfloat16, c, b, *[None] * 6, "none", "none", False, False),
        "attention": (q.clone().requires_grad_(), *attending[1:], None, True),
        "attention_backward": (q, q[..., 0].float(), q, None, None, *attending),
        "activate": (a, b, "silu"),
        "activate_backward": (x, None, x, "gelu"),
        "gemm_backward": (x, x + 1, False),
        "grouped_gemm_backward": (x[0], x[1], integers([1, 2])),
        "rope": (a, b, vector[None], integers([0, 0]), False, 0, False),
        "paged_decode": (*paged, 0.5, False),
        "paged_attention": (*paged, integers([0, 2, 2]), *[None] * 6, True, 0, 0, 3.0, 128, False, None, True),
        "plan_attention": (*paged, None, 0, 0, False),
        "rope_and_append": (x.clone(), x.clone(), vector[None], integers([0, 0]), *[None] * 8, False, 0, 1e-6, 0.0),
        "sample": (x[0], *[None] * 13, integers([1, 2, 3]), None, integers([0, 3])),
        "log_probs": (x[0], integers([1, 2, 3]), 2),
        "quantize": (x, torch.int8, True, False),
        "quantized_gemm": (x, fp8.data, x.dtype, vector, *[None] * 4, "none", False, False, *fp8.quantization),
        "route": (x[0], 2, None, "softmax", True, 1.0, 1, 1, 2),
        "moe": (x[0], chosen, per_row.T, experts, None, experts, *[None] * 7, "silu", 0, False, *tj.Quantization()),
    }


def block(x, weight, gamma):
    q = tj.gemm(tj.rms_norm(x, gamma), weight.T).unflatten(-1, (1, 64)).transpose(1, 2)
    return tj.softmax(tj.layer_norm(tj.attention(q, q, q, causal=True), gamma))


def block_inputs(tokens=10):
    return normal(2, tokens, 64), normal(64, 64) / 8, normal(64)


class CompileTest(rig.Test):
    def test_a_number_of_rows_that_depends_on_data(self):
        def function(x, chosen):
            return tj.softmax(tj.rms_norm(x[chosen][:, :8]))

        inputs = rig.normal(4, 16), rig.integers([1, 0, 1, 1]).bool()
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            self.assertTrue(torch.equal(rig.compiled(function)(*inputs), function(*inputs)))

    def test_opcheck_passes_for_every_operator(self):
        registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("tilejit::")}
        self.assertEqual(registered, {f"tilejit::{name}" for name in examples()})
        for name, arguments in examples().items():
            with self.subTest(name):
                torch.library.opcheck(getattr(ops, name).default, arguments)

    def test_one_graph_serves_changing_lengths(self):
        function = rig.compiled(block, dynamic=True)
        for tokens in (10, 7, 70):
            inputs = block_inputs(tokens)
            with torch.compiler.set_stance("default" if tokens == 10 else "fail_on_recompile"):
                self.assertTrue(torch.equal(function(*inputs), block(*inputs)))

    def test_gradients_are_compiled_too(self):
        def function(x, weight, gamma):
            return tj.LayerNorm.apply(tj.gemm(tj.rms_norm(x, gamma), weight.T), None, None, 1e-5)[0]

        inputs, of_out = [x.requires_grad_() for x in block_inputs()], normal(2, 10, 64)
        gradients = (torch.autograd.grad(f(*inputs), inputs, of_out) for f in (rig.compiled(function), function))
        for actual, expected in zip(*gradients, strict=True):
            self.assertTrue(torch.equal(actual, expected))


@rig.needs_gpu
class StreamsTest(rig.Test):
    def test_a_launch_follows_the_current_stream(self):
        x, stream = torch.zeros(4, 64, device=rig.PLACE), torch.cuda.Stream()
        tj.rms_norm(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            out = tj.rms_norm(x.fill_(-3))
        stream.synchronize()
        self.assert_close(out, torch.full_like(x, -1))

    def test_a_graph_replays_on_new_data_with_workspaces(self):
        def function(x, weight, gamma, a, b):
            return block(x, weight, gamma), tj.gemm(a, b)  # K is split

        inputs, graph = (*block_inputs(), normal(64, 16384), normal(16384, 64)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outs = function(*inputs)
        for _ in range(2):
            for tensor in inputs:
                tensor.normal_()
            graph.replay()
            self.assertTrue(all(map(torch.equal, outs, function(*inputs))))

    def test_torch_compile_captures_its_own_graphs(self):
        function = rig.compiled(block, mode="reduce-overhead")
        for _ in range(4):
            inputs = block_inputs()
            self.assertTrue(torch.equal(function(*inputs), block(*inputs)))
        self.assertEqual(torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], 0)


@rig.needs_gpu
class AllocatorsTest(rig.Test):
    def test_graphs_replay_under_every_allocator(self):
        for setting in ("backend:cudaMallocAsync", "expandable_segments:True"):
            test = "StreamsTest.test_a_graph_replays_on_new_data_with_workspaces"
            environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting}
            with self.subTest(setting):
                subprocess.run([sys.executable, "-B", __file__, COMMAND, test], env=environment, check=True)

    def test_a_workspace_comes_from_pytorch(self):
        a, b = normal(64, 16384), normal(16384, 64)  # K is split
        torch.cuda.reset_peak_memory_stats()
        out = tj.gemm(a, b)
        self.assertGreater(torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated() + out.nbytes)
        self.assert_close(out, a.double() @ b.double())


class DtypesTest(rig.Test):
    def test_other_libraries_dtypes(self):
        for dtype in (torch.float16, numpy.float16, numpy.dtype("float16")):
            x = normal(1, 4, dtype=torch.float16).zero_()
            view = tilejit.View(x.data_ptr(), dtype, x.shape, device=rig.DEVICE)
            tilejit.Function("softmax", dtype=dtype, N=4)(x, view)
            self.assertEqual(x.tolist(), [[0.25] * 4])
        with self.assertRaisesRegex(tilejit.Error, "parameter N is a Tensor"):
            tilejit.Function("softmax", N=torch.tensor(4))


@rig.needs_gpu
class ArraysTest(rig.Test):
    def test_any_array_with_the_interface(self):
        x, out = normal(40, 6, dtype=torch.float16).T, normal(6, 40, dtype=torch.float16)
        foreign = (types.SimpleNamespace(__cuda_array_interface__=t.__cuda_array_interface__) for t in (x, out))
        tilejit.Function("softmax", dtype="f16", N=40)(*foreign)
        self.assert_close(out, x.double().softmax(1))

    @unittest.skipIf(importlib.util.find_spec("cupy") is None, "needs CuPy")
    def test_cupy_on_its_own_stream(self):
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.arange(240, dtype="float32").reshape(6, 40)[::-2, ::2] / 50
            out = cupy.empty((3, 40), x.dtype)[::-1, 20:]
            softmax = tilejit.Function("softmax", dtype=x.dtype, N=20)
            softmax(x, out)
            self.assert_close(torch.from_numpy(out.get()), torch.from_numpy(x.get()).double().softmax(1))
            with self.assertRaisesRegex(tilejit.Error, "different streams"):
                softmax(x, normal(3, 20, dtype=torch.float32))

    def test_a_bundle_launches_by_name(self):
        gpu, path = torch.cuda.get_device_properties(), Path(self.enterContext(tempfile.TemporaryDirectory())) / "a.tjb"
        parameters = {"N": 40, "capability": 80, "shared_bytes": 49152}
        manifest = {"targets": [f"sm_{gpu.major}{gpu.minor}"], "kernels": [{"name": "softmax", "params": parameters}]}
        subprocess.run(
            [COMMAND, "warm", "-", "--bundle", path], input=json.dumps({"version": 1, **manifest}).encode(), check=True
        )
        x, out = normal(6, 40), normal(6, 40)
        tilejit.Bundle(path).function("softmax", **parameters)(x, out)
        self.assert_close(out, x.double().softmax(1))
        with self.assertRaisesRegex(tilejit.Error, "parameter N is 48 here and 40"):
            tilejit.Bundle(path).function("softmax", **parameters | {"N": 48})


if __name__ == "__main__":
    rig.main()
