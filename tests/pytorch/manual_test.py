"""The manual's Python, which checks itself."""

import importlib.util
import sys
import unittest
from pathlib import Path

import rig

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "docs"))
from pages import ROOT, read_page


class ManualTest(rig.Test):
    def run_page(self, name):
        blocks = [block for block in read_page(ROOT / "docs" / name).blocks if block.language == "python"]
        self.assertTrue(blocks)
        for block in blocks:
            with self.subTest(line=block.line):
                exec(block.code.replace('"cuda"', repr(rig.PLACE)), {})

    def test_pytorch(self):
        self.run_page("pytorch.md")

    def test_quantization(self):
        self.run_page("quantization.md")

    def test_moe(self):
        self.run_page("moe.md")

    def test_paged_attention(self):
        self.run_page("paged-attention.md")

    def test_sampling(self):
        self.run_page("sampling.md")

    @rig.needs_gpu
    @unittest.skipIf(importlib.util.find_spec("cupy") is None, "needs CuPy")
    def test_python(self):
        self.run_page("c-and-python.md")


if __name__ == "__main__":
    rig.main()
