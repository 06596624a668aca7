"""Lesson 14 against transformers. Usage: engine_test.py ENGINE PLUGIN TILEJIT FAKE_DRIVER_FOLDER"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rig

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, AwqConfig

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests" / "bench"))
from model_checkpoints import quantize  # noqa: E402

ENGINE, PLUGIN, COMMAND, FAKE_DRIVER = (sys.argv.pop(1) for _ in range(4))
STEPS = 64 if rig.ON_GPU else 5
SIZES = {"vocab_size": 100, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 64}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128, "eos_token_id": None}
SCALING = {"factor": 4.0, "original_max_position_embeddings": 32, "rope_theta": 1000.0}
LLAMA_3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALING}
GPT_OSS = {"num_local_experts": 3, "num_experts_per_tok": 2, "sliding_window": 9}
GPT_OSS |= {"rope_parameters": {"rope_type": "yarn", "truncate": False, **SCALING}}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
# The widths of Llama-3.1-8B, Qwen3-8B and gpt-oss-20b. The vocabulary is cut, since the logits travel as text.
REAL = {"vocab_size": 4096, "hidden_size": 4096, "head_dim": 128, "num_attention_heads": 32, "num_key_value_heads": 8}
REAL_WIDTHS = {
    "llama": REAL | {"intermediate_size": 14336, "rope_parameters": LLAMA_3},
    "qwen3": REAL | {"intermediate_size": 12288},
    "gpt_oss": REAL | GPT_OSS | {"hidden_size": 2880, "intermediate_size": 2880, "head_dim": 64}
    | {"num_attention_heads": 64, "num_local_experts": 32, "num_experts_per_tok": 4},
}  # fmt: skip


def random_model(family, **options):
    with torch.device(rig.PLACE):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | options))
    for name, weight in model.requires_grad_(False).named_parameters():
        spread = model.config.hidden_size**-0.5 if weight.ndim > 1 and "bias" not in name else 0.3
        weight.copy_((torch.randn_like(weight) * spread + ("norm" in name)).bfloat16())
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class EngineTest(rig.Test):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a model ")))

    def save(self, model, quantization=None, dtype="bfloat16"):
        model.config.save_pretrained(self.folder)
        edit_json(self.folder / "config.json", quantization_config=quantization, dtype=dtype)
        weights = {name: weight.to(getattr(torch, dtype)) for name, weight in model.named_parameters()}
        save_file(quantize(model, quantization) if quantization else weights, self.folder / "model.safetensors")

    def start(self, requests, *options, **environment):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        command = [ENGINE, self.folder, "--device", rig.DEVICE, *options]
        return subprocess.run(command, input=lines, capture_output=True, text=True, env=os.environ | environment)

    def generate(self, requests, *options, **environment):
        """Each request's lines."""
        result = self.start(requests, *options, **environment)
        self.assertEqual(result.returncode, 0, result.stderr)
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        return [[line for line in lines if line["request"] == index] for index in range(len(requests))]

    def tokens(self, requests, *options, **environment):
        return [[line["token"] for line in lines] for lines in self.generate(requests, *options, **environment)]

    def compare(self, model, lengths=(21, 1, 40), options=("--batch=2", "--step-tokens=32")):
        """Our logits and the exact ones, in a ragged batch whose last request waits for a slot and comes in chunks."""
        prompts = [torch.randint(100, (length,)).tolist() for length in lengths]
        requests = [
            {"prompt": prompt, "max_new_tokens": STEPS + index, "temperature": 1, "seed": index, "logits": True}
            for index, prompt in enumerate(prompts)
        ]
        answers = self.generate(requests, *options)
        self.assertEqual([len(lines) for lines in answers], [request["max_new_tokens"] for request in requests])
        ours = torch.tensor([line["logits"] for lines in answers for line in lines])

        def logits_in(dtype):
            for weight in model.parameters():  # The rotary frequencies stay in f32, as when a model is loaded.
                weight.data = weight.data.to(dtype)
            rows = []
            for prompt, lines in zip(prompts, answers, strict=True):
                tokens = torch.tensor([prompt + [line["token"] for line in lines[:-1]]], device=rig.PLACE)
                rows.append(model(tokens).logits[0, len(prompt) - 1 :].float())
            return torch.cat(rows).cpu()

        exact, theirs = logits_in(torch.float32), logits_in(torch.bfloat16)
        self.assertLessEqual((ours - exact).norm(), 1.5 * (theirs - exact).norm())
        return ours, exact

    def assert_matches(self, *arguments):
        ours, exact = self.compare(*arguments)
        self.assertLess((ours - exact).norm(), 0.05 * exact.norm())

    def assert_real_widths_match(self, family, quantization=None):
        model = random_model(family, **REAL_WIDTHS[family])
        self.save(model, quantization)
        for batch in ([[40], ["--batch=1", "--step-tokens=32"]], []):
            ours, exact = self.compare(model, *batch)
            # Among 32 experts rounding flips some choices, in transformers too, so the typical token counts.
            self.assertLess(((ours - exact).norm(dim=1) / exact.norm(dim=1)).median(), 0.05)

    @rig.needs_gpu
    def test_the_real_widths_of_llama(self):
        self.assert_real_widths_match("llama")

    @rig.needs_gpu
    def test_the_real_widths_of_qwen3(self):
        self.assert_real_widths_match("qwen3")

    @rig.needs_gpu
    def test_the_real_widths_of_qwen3_in_fp8(self):
        self.assert_real_widths_match("qwen3", FP8)

    @rig.needs_gpu
    def test_the_real_widths_of_llama_in_gptq(self):
        self.assert_real_widths_match("llama", GPTQ | {"group_size": 128, "sym": True, "desc_act": True})

    @rig.needs_gpu
    def test_the_real_widths_of_qwen3_in_awq(self):
        self.assert_real_widths_match("qwen3", AwqConfig(4, 128).to_dict())

    @rig.needs_gpu
    def test_the_real_widths_of_llama_in_fp8(self):
        self.assert_real_widths_match("llama", FP8)

    @rig.needs_gpu
    def test_the_real_widths_of_qwen3_in_gptq(self):
        self.assert_real_widths_match("qwen3", GPTQ | {"group_size": 128, "sym": False, "checkpoint_format": "gptq_v2"})

    @rig.needs_gpu
    def test_the_real_widths_of_llama_in_awq(self):
        self.assert_real_widths_match("llama", AwqConfig(4, 128).to_dict())

    @rig.needs_gpu
    def test_the_real_widths_of_gpt_oss(self):
        self.assert_real_widths_match("gpt_oss", {"quant_method": "mxfp4"})

    def test_llama_3_in_shards(self):
        model = random_model("llama", rope_parameters=LLAMA_3, tie_word_embeddings=True, mlp_bias=True)
        model.save_pretrained(self.folder, max_shard_size="500KB")
        self.assertGreater(len(list(self.folder.glob("*.safetensors"))), 1)
        self.assert_matches(model)

    def test_llama_alone_in_f16_with_an_older_configuration(self):
        model = random_model("llama", rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0})
        self.save(model, dtype="float16")
        old = {"rope_parameters": None, "rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2}}
        edit_json(self.folder / "config.json", **old)
        self.assert_matches(model, [30], ["--batch=1"])

    def test_without_a_dtype_the_weights_keep_theirs(self):
        self.save(random_model("llama", num_hidden_layers=1), dtype="float16")
        requests = [{"prompt": [1, 2], "max_new_tokens": 1, "logits": True}]
        ((stated,),) = self.generate(requests, "--batch=1")
        edit_json(self.folder / "config.json", dtype=None)
        ((unstated,),) = self.generate(requests, "--batch=1")
        self.assertEqual(unstated["logits"], stated["logits"])

    def test_gate_and_up_that_one_gemm_cannot_take_are_refused(self):
        model, weights = random_model("llama", num_hidden_layers=1), self.folder / "model.safetensors"
        for message, name, change in (
            ("scales of one dtype", "scales", torch.Tensor.bfloat16),
            ("up_proj.g_idx must be the same as", "g_idx", lambda order: order.roll(1)),
        ):
            with self.subTest(message):
                self.save(model, GPTQ | {"sym": True, "desc_act": True})
                tensors = {key: tensor.clone() for key, tensor in load_file(weights).items()}
                key = f"model.layers.0.mlp.up_proj.{name}"
                save_file(tensors | {key: change(tensors[key])}, weights)
                self.assertIn(message, self.start([], "--batch=1").stderr)

    def test_qwen3(self):
        windows = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
        model = random_model("qwen3", rope_parameters={"rope_type": "yarn", **SCALING}, attention_bias=True, **windows)
        self.save(model)
        self.assert_matches(model)

    def test_null_is_off_where_transformers_says_so(self):
        windows = {"use_sliding_window": True, "sliding_window": None, "max_window_layers": 0}
        model = random_model("qwen3", rope_parameters={"rope_type": "yarn", "truncate": None, **SCALING}, **windows)
        self.save(model)
        self.assert_matches(model, [40], ["--batch=1"])
        edit_json(self.folder / "config.json", layer_types=["sliding_attention"] * 2)
        self.assertIn("layer_types", self.start([]).stderr)

    def test_a_filter_implies_sampling(self):
        self.save(random_model("llama", num_hidden_layers=1))
        requests = [{"prompt": [1], "max_new_tokens": 1, "top_k": 50, "seed": seed} for seed in range(4)]
        self.assertGreater(len({token for (token,) in self.tokens(requests, "--batch=4")}), 1)

    def test_quantized_formats(self):
        for family, quantization in (
            ("qwen3", FP8),
            ("llama", GPTQ | {"sym": True, "desc_act": True}),
            ("qwen3", GPTQ | {"sym": False, "checkpoint_format": "gptq_v2"}),
            ("llama", AwqConfig(4, 64).to_dict()),
            ("gpt_oss", {"quant_method": "mxfp4"}),
        ):
            with self.subTest(family, method=quantization["quant_method"]):
                model = random_model(family, **GPT_OSS if family == "gpt_oss" else {})
                self.save(model, quantization)
                self.assert_matches(model)

    def test_requests_stop_in_a_burst_and_wait_for_pages(self):
        model = random_model("llama", num_hidden_layers=1)
        self.save(model)
        requests = [{"prompt": [index] * 3, "max_new_tokens": 12, "repetition_penalty": 100} for index in range(3)]
        alone = self.tokens(requests, "--batch=1", "--burst=1")
        self.assertEqual([len(set(tokens)) for tokens in alone], [12] * 3)
        stop = alone[1][3]
        (self.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [100, stop]}))
        answers = self.generate(requests, "--batch=3", "--burst=8", "--cache-tokens=32")
        for tokens, lines in zip(alone, answers, strict=True):
            self.assertEqual([line["token"] for line in lines], tokens[: [*tokens, stop].index(stop) + 1])
            self.assertEqual(lines[-1]["end"], "stop_token" if stop in tokens else "length")

    def test_what_cannot_be_served_is_refused_by_name(self):
        model, request = random_model("llama"), {"prompt": [1, 2], "max_new_tokens": 1}
        config, weights = self.folder / "config.json", self.folder / "model.safetensors"

        def edit_tensors(**changes):
            tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()} | changes
            save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, weights)

        for message, damage in {
            'model_type is "gemma2"': lambda: edit_json(config, model_type="gemma2"),
            "architectures is": lambda: edit_json(config, architectures=["LlamaForSequenceClassification"]),
            "sets attn_logit_softcapping": lambda: edit_json(config, attn_logit_softcapping=50.0),
            "is_causal is false": lambda: edit_json(config, is_causal=False),
            'hidden_act is "gelu"': lambda: edit_json(config, hidden_act="gelu"),
            'rope_type is "dynamic"': lambda: edit_json(config, rope_parameters={"rope_type": "dynamic"}),
            "beta_slow is 0": lambda: edit_json(
                config, rope_parameters={"rope_type": "yarn", "beta_slow": 0, **SCALING}
            ),
            'dtype is "float8_e4m3fn"': lambda: edit_json(config, dtype="float8_e4m3fn"),
            "hidden_size is 128.5": lambda: edit_json(config, hidden_size=128.5),
            'quant_method is "hqq"': lambda: edit_json(config, quantization_config={"quant_method": "hqq"}),
            "isn't valid JSON": lambda: config.write_text(config.read_text()[:-9]),
            "lacks model.norm.weight": lambda: edit_tensors(**{"model.norm.weight": None}),
            "f32 [5], but config.json calls for f32 [128]": lambda: edit_tensors(
                **{"model.norm.weight": torch.ones(5)}
            ),
            "has model.extra": lambda: edit_tensors(**{"model.extra": torch.ones(5)}),
            "it ends before": lambda: weights.write_bytes(weights.read_bytes()[:-1]),
            "is no safetensors file": lambda: weights.write_text("version https://git-lfs.github.com/spec/v1"),
            "can't read": weights.unlink,
            "are NaN": lambda: edit_tensors(**{"model.norm.weight": torch.full((128,), torch.nan)}),
        }.items():
            with self.subTest(message):
                self.save(model)
                damage()
                result = self.start([request], "--batch=1")
                self.assertEqual((result.returncode, result.stdout), (1, ""))
                self.assertIn(message, result.stderr)
        for message, change in {
            "the prompt is too long": {"prompt": [1] * 128},
            "the KV cache is too small": {"max_new_tokens": 16},
            "the token 100": {"prompt": [100]},
            "must fit f32": {"temperature": 1e39},
            "sets top_a": {"top_a": 1},
            "top_p and min_p from 0 to 1": {"top_p": 90},
        }.items():
            with self.subTest(message):
                self.assertIn(message, self.start([request | change], "--cache-tokens=16").stderr)

    def test_a_recording_serves_any_requests_without_nvrtc(self):
        self.save(random_model("llama", num_hidden_layers=1))
        recording, bundle = self.folder / "recording.jsonl", self.folder / "model.tjb"
        options = ["--batch=2", "--step-tokens=8", "--device", rig.DEVICE if rig.ON_GPU else "sim:sm_90a"]
        self.generate([], *options, "--prepare-all", TILEJIT_RECORD=str(recording))
        subprocess.run([COMMAND, "warm", recording, "--plugin", PLUGIN, "--bundle", bundle, "--quiet"], check=True)
        sealed = {"TILEJIT_BUNDLE": str(bundle), "TILEJIT_SEALED": "1", "TILEJIT_NVRTC": "/nonexistent"}
        requests = [{"prompt": [5] * 11, "max_new_tokens": 3}, {"prompt": [7], "max_new_tokens": 4}]
        self.assertEqual(self.tokens(requests, *options, **sealed), self.tokens(requests, *options))
        if not rig.ON_GPU:  # The driver's path, with kernels that do nothing.
            self.generate([], *options, "--device=cuda:0", "--prepare-all", **sealed, LD_LIBRARY_PATH=FAKE_DRIVER)

    def test_smollm2_continues_a_text_as_in_transformers(self):
        name, text = "HuggingFaceTB/SmolLM2-135M-Instruct", "One, two, three,"
        try:
            folder = snapshot_download(
                name, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns=["*/*"]
            )
        except OSError as error:
            self.skipTest(f"{name} can't be downloaded: {error}")
        tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder).float()
        prompt = tokenizer(text, return_tensors="pt")
        expected = model.generate(**prompt, max_new_tokens=3)[0, prompt["input_ids"].shape[1] :]
        front_end = [sys.executable, "-B", ROOT / "samples" / "engine" / "generate.py", "--engine", ENGINE]
        options = [folder, text, "--raw", "--max-new-tokens=3", f"--device={rig.DEVICE}"]
        result = subprocess.run([*front_end, *options], capture_output=True, text=True)
        self.assertEqual(result.stdout, tokenizer.decode(expected) + "\n", result.stderr)
        self.assertRegex(result.stderr, r"First token after [\d.]+ s, then [\d.]+ tokens/s")


if __name__ == "__main__":
    rig.main()
