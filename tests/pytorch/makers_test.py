"""Each checkpoint format against its makers' own packer and dequantizer. makers/make_fixtures.py wrote the fixtures."""

import hashlib
import io
import lzma
from pathlib import Path

import rig
from rig import PLACE, integers

import torch

import tilejit
import tilejit.torch as tj

FIXTURES = Path(__file__).parent / "makers" / "fixtures"
NAMES = {
    "codes": ("qweight", "weight_packed", "weight", "blocks"),
    "scales": ("scales", "weight_scale", "weight_scale_inv"),
    "zeros": ("qzeros", "weight_zero_point"),
    "g_idx": ("g_idx", "weight_g_idx"),
    "tensor_scale": ("weight_scale_2", "weight_global_scale"),
}
ARGUMENTS = {name: argument for argument, names in NAMES.items() for name in names}


def load(maker):
    return torch.load(io.BytesIO(lzma.decompress((FIXTURES / f"{maker}.pt.xz").read_bytes())), map_location=PLACE)


def as_stored(case):
    """The arguments of `pack_weights` with every tensor that it has a parameter for."""
    tensors = {ARGUMENTS[name]: tensor for name, tensor in case["tensors"].items() if name != "weight_shape"}
    return tensors | {name: value for name, value in case["options"].items() if name != "act_order"}


def as_needed(case):
    """GPTQ's files have `qzeros` and `g_idx` even where those say nothing."""
    options = case["options"]
    unused = {"zeros": options.get("symmetric"), "g_idx": not options.get("act_order")}
    return {name: value for name, value in as_stored(case).items() if not unused.get(name)}


class MakersTest(rig.Test):
    def assert_multiplies_by(self, arguments, values):
        """Allows one rounding to the activations' dtype, and the maker's one to that of its values."""
        weight, k = tj.pack_weights(**arguments), values.shape[-1]
        experts = len(values) if values.ndim == 3 else 1
        sizes = integers([k] * experts) if values.ndim == 3 else None
        for dtype in (torch.float16, torch.bfloat16):
            identity = torch.eye(k, dtype=dtype, device=PLACE).repeat(experts, 1)
            out = tj.quantized_gemm(identity, weight, group_sizes=sizes, out_dtype=torch.float32)
            types = torch.finfo(dtype), torch.finfo(values.dtype)
            rtol, atol = sum(t.eps / 2 for t in types), sum(t.tiny * t.eps / 2 for t in types)
            torch.testing.assert_close(out.view(values.mT.shape).mT, values.float(), rtol=rtol, atol=atol)

    def check(self, maker):
        fixture = load(maker)
        self.assertTrue(fixture["cases"])
        for name, case in fixture["cases"].items():
            with self.subTest(f"{fixture['package']} {fixture['version']}: {name}"):
                self.assert_multiplies_by(as_needed(case), case["values"])

    def test_gptqmodel(self):
        self.check("gptqmodel")

    def test_auto_gptq(self):
        self.check("auto_gptq")

    def test_autoawq(self):
        self.check("autoawq")

    def test_compressed_tensors(self):
        self.check("compressed_tensors")
        self.check("compressed_tensors_act_order")

    def test_modelopt(self):
        self.check("modelopt")

    def test_transformers(self):
        self.check("transformers")

    def test_gguf(self):
        self.check("gguf")

    def test_the_packed_form_of_version_1_stays(self):
        """Users store these bytes. Another arrangement needs another version."""
        digest = hashlib.sha256()
        for path in sorted(FIXTURES.iterdir()):
            for case in load(path.name.removesuffix(".pt.xz"))["cases"].values():
                digest.update(tj.pack_weights(**as_needed(case)).data.cpu().numpy().tobytes())
        self.assertEqual(digest.hexdigest()[:16], "0cea50def113bb00")

    def test_a_symmetric_gptq_file_may_give_its_zero_points_and_g_idx(self):
        case = load("gptqmodel")["cases"]["4 bits, symmetric"]
        self.assert_multiplies_by(as_stored(case) | {"symmetric": False}, case["values"])

    def test_another_makers_layout_is_refused(self):
        for maker, name, change, cause in (
            ("autoawq", "groups of 128", {"format": "gptq"}, "scales"),
            ("auto_gptq", "8 bits", {"bits": 4}, "scales"),
            ("gptqmodel", "v2, 4 bits", {"format": "awq"}, "scales"),
            ("gptqmodel", "v2, 4 bits", {"format": "pack_quantized"}, "scales"),
            ("compressed_tensors", "fp8, per channel", {"format": "int_quantized"}, "codes"),
            ("compressed_tensors", "fp8, partial blocks", {"group_size": -1}, "scales"),
            ("modelopt", "nvfp4", {"format": "mxfp4", "tensor_scale": None}, "codes"),
            ("gguf", "q8_0", {"format": "q4_0"}, "codes"),
            ("gguf", "q4_0", {"format": "q4_k"}, "format"),
        ):
            with self.subTest(name, **change), self.assertRaisesRegex(tilejit.Error, cause):
                tj.pack_weights(**as_needed(load(maker)["cases"][name]) | change)


rig.main()
