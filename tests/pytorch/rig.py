"""Runs a test file on TILEJIT_TEST_DEVICE, or in the interpreter. Import it first: it skips without PyTorch."""

import contextlib
import importlib.util
import os
import sys
import unittest
from pathlib import Path

SKIPPED = 4
DEVICE = os.environ.get("TILEJIT_TEST_DEVICE", "interpreter")
ON_GPU = DEVICE.startswith("cuda")
if ON_GPU and not Path("/dev/nvidiactl").exists():
    sys.exit(SKIPPED)
if importlib.util.find_spec("torch") is None or importlib.util.find_spec("transformers") is None:
    print("PyTorch or transformers is missing; ./run pytorch installs them.")
    sys.exit(SKIPPED)

import torch  # noqa: E402

import tilejit  # noqa: E402

PLACE = DEVICE if ON_GPU else "cpu"
needs_gpu = unittest.skipUnless(ON_GPU, "needs a GPU")


def normal(*shape, dtype=torch.bfloat16, grad=False):
    return torch.randn(shape).to(PLACE, dtype).requires_grad_(grad)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=PLACE)


def compiled(function, **options):
    """Inductor would need a long compile for the CPU."""
    return torch.compile(function, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager", **options)


def operators_in(function):
    """Its result, and the name of each operator that it called."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = function()
    return result, [event.name for event in profile.events()]


class NegatingAdapter(torch.nn.Module):
    """Shows its layer's parameters, as LoRA's do."""

    def __init__(self, base):
        super().__init__()
        self.base, self.weight, self.bias = base, base.weight, base.bias

    def forward(self, x):
        return -self.base(x)


class Test(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.enterContext(contextlib.nullcontext() if ON_GPU else tilejit.simulate(DEVICE))

    def assert_close(self, actual, exact):
        """Within a few roundings of `actual`'s dtype, at the size of the largest value."""
        roundings = 100 if actual.dtype == torch.float32 else 2
        tolerance = roundings * torch.finfo(actual.dtype).eps * float(exact.detach().abs().max())
        torch.testing.assert_close(actual.double(), exact.double(), rtol=0, atol=tolerance)


def main():
    unittest.main(verbosity=2)
