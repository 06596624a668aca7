"""Other frameworks' arrays, and which of PyTorch's calls skip its dispatcher. Usage: frameworks_test.py RULES_PLUGIN"""

import importlib.util
import os
import sys
import unittest
from unittest import mock

import rig
from rig import needs_gpu, normal

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tilejit
import tilejit.torch as tj

PLUGIN = sys.argv.pop(1)
SOFTMAX = tilejit.Operation("softmax")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Other tests share the GPU.


def needs(module):
    return unittest.skipUnless(rig.ON_GPU and importlib.util.find_spec(module), f"needs a GPU and {module}")


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class FrameworksTest(rig.Test):
    def test_an_array_that_has_only_dlpack(self):
        x, out = normal(8, 24).T, normal(24, 8)
        SOFTMAX(x=OnlyDlpack(x), out=OnlyDlpack(out))
        self.assert_close(out, x.double().softmax(1))

    def test_a_read_only_export_is_no_output(self):
        x = np.ones((2, 8), np.float32)
        x.flags.writeable = False
        with tilejit.simulate("interpreter"), self.assertRaisesRegex(tilejit.Error, "argument out"):
            SOFTMAX(x=np.ones_like(x), out=OnlyDlpack(x))

    @needs("cupy")
    def test_cupy_launches_on_its_current_stream(self):
        import cupy

        with cupy.cuda.Stream(non_blocking=True) as stream:
            x, out = cupy.ones((4096, 4096), cupy.float16), cupy.zeros((4096, 4096), cupy.float16)
            SOFTMAX(x=x, out=out)
            stream.begin_capture()
            SOFTMAX(x=x, out=out)
            graph = stream.end_capture()
            out.fill(0)
            graph.launch()
            self.assertEqual(float(out[-1, -1]), 1 / 4096)

    @needs("jax")
    def test_jax_sees_what_a_launch_wrote(self):
        import jax.numpy as jnp

        for dtype in (jnp.float32, jnp.bfloat16):
            out = jnp.zeros((4096, 4096), dtype)
            SOFTMAX(x=jnp.ones((4096, 4096), dtype) @ jnp.eye(4096, dtype=dtype), out=out)
            self.assertEqual(np.asarray(out)[-1, -1], 1 / 4096)
            self.assertEqual(float(out.astype(jnp.float32).sum()), 4096)
            with self.assertRaisesRegex(tilejit.Error, "argument out is written, but JAX"):
                SOFTMAX(x=jnp.ones_like(out), out=out)

    @needs_gpu
    def test_a_bound_launch_takes_its_workspace_on_its_own_stream(self):
        a, b, out, stream = normal(16, 8192), normal(8192, 64), normal(16, 64), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            launch = tilejit.Operation("gemm").bind(a=a, b=b, out=out, splits=16)
        with mock.patch("torch.cuda.caching_allocator_alloc", wraps=torch.cuda.caching_allocator_alloc) as allocate:
            launch()
        stream.synchronize()
        self.assertEqual(allocate.call_args.args[2], stream.cuda_stream)
        self.assert_close(out, a.double() @ b.double())

    def test_a_plugins_rules(self):
        tilejit.load_plugin(PLUGIN)
        q, out = normal(1, 2, 8, 64), normal(1, 2, 8, 64)
        tilejit.Operation("soft_cap_attention")(q=q, k=q, v=q, out=out, scale=4.0, extra=[30.0])
        scores = q.double() @ q.double().mT * 4
        self.assert_close(out, (30 * (scores / 30).tanh()).softmax(-1) @ q.double())

    def test_a_tensor_that_an_operation_writes_has_a_new_version(self):
        x, out = normal(2, 8), normal(2, 8)
        versions = x._version, out._version + 1
        SOFTMAX(x=x, out=out)
        self.assertEqual((x._version, out._version), versions)

    def test_only_an_observed_call_goes_through_the_dispatcher(self):
        x = normal(2, 8)
        with mock.patch.object(tj._norms, "_rms_norm", side_effect=AssertionError):
            direct = tj.rms_norm(x)

        seen = []

        class Watcher(TorchDispatchMode):
            def __torch_dispatch__(self, operator, _types, arguments=(), keywords=None):
                seen.append(operator)
                return operator(*arguments, **keywords or {})

        with Watcher():
            watched = tj.rms_norm(x)
        self.assertEqual(seen, [torch.ops.tilejit.rms_norm.default])
        self.assertTrue(torch.equal(watched, direct))
        self.assertTrue(torch.equal(torch.vmap(tj.rms_norm)(x[None])[0], direct))
        self.assertTrue(torch.equal(torch.jit.trace(tj.softmax, x)(-x), tj.softmax(-x)))

    @needs_gpu
    def test_host_memory_gets_the_message_of_cpp(self):
        x, host = normal(2, 8), torch.ones(2, 8, dtype=torch.bfloat16)
        messages = []
        for out in (host, tilejit.View(host.data_ptr(), "bf16", (2, 8), device="cuda:0")):
            with self.assertRaises(tilejit.Error) as raised:
                SOFTMAX(x=x, out=out)
            messages.append(str(raised.exception))
        self.assertEqual(*messages)


if __name__ == "__main__":
    rig.main()
