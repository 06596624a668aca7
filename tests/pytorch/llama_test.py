"""samples/llama on a tiny model. Usage: llama_test.py PATH/librotary.so"""

import contextlib
import copy
import io
import sys
import tempfile
from pathlib import Path
from unittest import mock

import rig

import huggingface_hub
import torch
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

import tilejit

SAMPLE = Path(__file__).resolve().parents[2] / "samples/llama"
sys.path.insert(0, str(SAMPLE))
import llama  # noqa: E402
from llama_layers import move_to_tilejit  # noqa: E402

PLUGIN, TINY = sys.argv.pop(1), str(SAMPLE / "tiny.json")


class LlamaTest(rig.Test):
    def setUp(self):
        super().setUp()
        tilejit.load_plugin(PLUGIN)
        self.enterContext(torch.no_grad())
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.tokens = torch.randint(101, (2, 9), device=rig.PLACE)

    def check(self, logits_of, source=TINY):
        exact, eager = (llama.load(source, rig.PLACE, dtype) for dtype in (torch.float32, torch.bfloat16))
        for name, parameter in eager.named_parameters():
            if parameter.dim() == 1:  # Norms start as 1 and biases as 0, which would hide a mistake.
                exact.get_parameter(name).copy_(parameter.uniform_(0.5, 1.5))
        ours = move_to_tilejit(copy.deepcopy(eager))
        self.assertEqual(ours.state_dict().keys(), eager.state_dict().keys())
        our_error, their_error = (llama.error_of(logits_of(model), logits_of(exact)) for model in (ours, eager))
        self.assertLess(their_error, 0.1)
        self.assertLess(our_error, llama.MOST_ERROR * their_error)
        return ours

    def test_the_program_loads_a_checkpoint_from_a_folder(self):
        saved = llama.load(TINY, "cpu", torch.bfloat16)
        saved.lm_head.weight.neg_()
        saved.save_pretrained(self.folder)
        self.assertTrue(
            torch.equal(llama.load(self.folder, "cpu", torch.bfloat16).lm_head.weight, saved.lm_head.weight)
        )
        options = ["--plugin", PLUGIN, "--device", rig.DEVICE, "--tokens", "8", "--new-tokens", "2"]
        with mock.patch.object(sys, "argv", ["llama.py", self.folder, *options]):
            self.assertEqual(llama.main(), 0)

    def test_a_checkpoint_is_loaded_by_name(self):
        saved = llama.load(TINY, "cpu", torch.bfloat16)
        saved.lm_head.weight.neg_()
        # Laid out as the hub's client leaves a download, so that no network is needed.
        repository, revision = Path(self.folder, "models--example--tiny"), "0" * 40
        saved.save_pretrained(repository / "snapshots" / revision)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(revision)
        with mock.patch.multiple(huggingface_hub.constants, HF_HUB_CACHE=self.folder, HF_HUB_OFFLINE=True):
            loaded = llama.load("example/tiny", "cpu", torch.bfloat16)
        self.assertTrue(torch.equal(loaded.lm_head.weight, saved.lm_head.weight))

    def test_a_missing_file_is_named(self):
        for message, words in {"no file a.json": ["a.json"], "no plugin a.so": [TINY, "--plugin", "a.so"]}.items():
            with (
                mock.patch.object(sys, "argv", ["llama.py", *words]),
                contextlib.redirect_stderr(io.StringIO()) as errors,
                self.assertRaises(SystemExit),
            ):
                llama.main()
            self.assertIn(message, errors.getvalue())

    def test_prefill_and_then_decode_from_the_cache(self):
        def logits_of(model):
            prefill = model(self.tokens[:, :-1])
            return torch.cat(
                [prefill.logits, model(self.tokens[:, -1:], past_key_values=prefill.past_key_values).logits], 1
            )

        ours = self.check(logits_of)
        names = set(rig.operators_in(lambda: logits_of(ours))[1])
        self.assertLessEqual({"tilejit::gemm", "tilejit::attention", "tilejit::rms_norm", "llama::rotary_"}, names)
        self.assertFalse(names & {"aten::linear", "aten::silu", "aten::rsqrt", "aten::scaled_dot_product_attention"})

    def test_biases(self):
        LlamaConfig.from_pretrained(TINY, attention_bias=True, mlp_bias=True).save_pretrained(self.folder)
        self.check(lambda model: model(self.tokens).logits, self.folder)

    def test_padding_is_not_ignored(self):
        mask = torch.ones_like(self.tokens)
        mask[0, :4] = 0
        ours = self.check(lambda model: model(self.tokens, attention_mask=mask).logits[:, 4:])
        with mock.patch("torch.nn.functional.scaled_dot_product_attention", side_effect=AssertionError):
            ours(self.tokens, attention_mask=mask)

    def test_attention_in_both_directions_is_not_made_causal(self):
        self.check(lambda model: model(self.tokens, is_causal=False).logits)

    def test_a_copy_takes_new_weights(self):
        def logits_of(model):
            other = copy.deepcopy(model)
            other.load_state_dict({name: -x if "v_proj" in name else x for name, x in model.state_dict().items()})
            return other(self.tokens).logits

        self.check(logits_of)

    def test_changes_to_modules_are_not_bypassed(self):
        def patch_forward(module):
            forward = module.forward
            module.forward = lambda x: -forward(x)

        def negate(_module, _inputs, out):
            return -out

        changes = {
            "hook": lambda own, _: own.v_proj.register_forward_hook(negate),
            "hook before a residual": lambda own, _: own.o_proj.register_forward_hook(negate),
            "pre-hook": lambda _, mlp: mlp.up_proj.register_forward_pre_hook(lambda _module, inputs: -inputs[0]),
            "hook on the MLP": lambda _, mlp: mlp.register_forward_hook(negate),
            "adapter": lambda own, _: setattr(own, "v_proj", rig.NegatingAdapter(own.v_proj)),
            "patched forward": lambda _, mlp: patch_forward(mlp.gate_proj),
            "activation": lambda _, mlp: setattr(mlp, "act_fn", torch.nn.Sigmoid()),
            "is_causal": lambda own, _: setattr(own, "is_causal", False),
            "weight edited": lambda own, _: own.v_proj.weight.neg_(),
            "data replaced": lambda own, _: setattr(own.v_proj.weight, "data", -own.v_proj.weight),
            "weight replaced": lambda own, _: setattr(own.v_proj, "weight", torch.nn.Parameter(-own.v_proj.weight)),
            "bias added": lambda own, _: setattr(own.v_proj, "bias", torch.nn.Parameter(own.v_proj.weight[:, 0] * 50)),
        }
        for name, change in changes.items():

            def logits_of(model, change=change):
                if not hasattr(model, "is_changed"):
                    change(model.model.layers[0].self_attn, model.model.layers[0].mlp)
                model.is_changed = True
                return model(self.tokens[:1, :4]).logits

            with self.subTest(name):
                self.check(logits_of)

    def test_patches_to_transformers_are_not_bypassed(self):
        # Patches that enlarged the scores would let rounding decide which key wins, in PyTorch too.
        for owner, name, patch in (
            (modeling_llama.LlamaMLP, "forward", lambda _, x: x),
            (modeling_llama.LlamaRMSNorm, "forward", lambda _, x: -x),
            (modeling_llama, "apply_rotary_pos_emb", lambda q, k, *_: (q, -k)),
        ):
            with self.subTest(owner.__name__), mock.patch.object(owner, name, patch):
                self.check(lambda model: model(self.tokens[:1, :4]).logits)

    def test_a_global_hook_sees_every_projection(self):
        model, seen = move_to_tilejit(llama.load(TINY, rig.PLACE, torch.bfloat16)), []
        hook = torch.nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module))
        with hook:
            model(self.tokens[:1, :2])
        self.assertIn(model.model.layers[0].self_attn.v_proj, seen)

    def test_q_k_and_v_are_one_gemm(self):
        model = move_to_tilejit(llama.load(TINY, rig.PLACE, torch.bfloat16))
        model(self.tokens[:1, :2], output_hidden_states=True)
        _, names = rig.operators_in(lambda: model(self.tokens[:1, :2]))
        self.assertEqual(names.count("tilejit::gemm"), 4 * model.config.num_hidden_layers + 1)

    def test_a_layer_compiles_whole(self):
        model = move_to_tilejit(llama.load(TINY, rig.PLACE, torch.bfloat16)).model
        x = model.embed_tokens(self.tokens)
        angles = model.rotary_emb(x, torch.arange(9, device=rig.PLACE)[None])
        outs = [layer(x, position_embeddings=angles) for layer in (model.layers[0], rig.compiled(model.layers[0]))]
        self.assertTrue(torch.equal(*outs))


if __name__ == "__main__":
    rig.main()
