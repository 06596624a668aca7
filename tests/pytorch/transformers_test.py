"""tilejit.transformers against eager transformers."""

import copy
import pickle
from unittest import mock

import rig
from rig import PLACE

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer, StaticCache

import tilejit
from tilejit.transformers import move_layers

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 1, "pad_token_id": 0, "eos_token_id": None, "bos_token_id": None}
WINDOWED = {"head_dim": 16, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
# Every expert is chosen, in an order of its own. Otherwise a rounding that flips a choice would decide the comparison.
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 4}
LATENT = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16}
FAMILIES = {
    "llama": {},
    "qwen3": {"head_dim": 24},
    "qwen3_moe": EXPERTS | {"num_experts": 4},
    "mistral": {"sliding_window": 4},
    "phi3": {},
    "gemma2": WINDOWED | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 8},
    "gemma3_text": WINDOWED,
    "gpt_oss": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "deepseek_v3": EXPERTS | LATENT | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1}
    | {"first_k_dense_replace": 1, "num_key_value_heads": 2},
}  # fmt: skip


def build(family, dtype=torch.bfloat16, implementation="tilejit"):
    """The same weights in each dtype."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    ways = {"attn_implementation": implementation, "experts_implementation": implementation}
    model = AutoModelForCausalLM.from_config(config, **ways).eval()
    for name, weight in model.named_parameters():
        is_gain = "norm" in name and not family.startswith("gemma")
        weight.data = (torch.randn_like(weight) * (0.2 if weight.ndim > 1 else 0.3) + is_gain).bfloat16().to(dtype)
    return model.to(PLACE)


def padded_batch(side):
    mask = torch.ones(2, 7, dtype=torch.long, device=PLACE)
    mask[0, slice(3) if side == "left" else slice(4, None)] = 0
    return {"input_ids": torch.randint(1, 64, mask.shape, device=PLACE) * mask, "attention_mask": mask}


class TransformersTest(rig.Test):
    def assert_as_accurate(self, ours, theirs, exact):
        self.assertLessEqual((ours - exact).norm(), 1.5 * (theirs - exact).norm())

    def generated_logits(self, model, batch, **options):
        """Every model is led along the same tokens."""

        def lead(tokens, scores):
            return scores.new_full(scores.shape, -torch.inf).index_fill(1, tokens[:1, 0] * 0 + tokens.shape[1], 0)

        options |= {
            "max_new_tokens": 3,
            "output_logits": True,
            "return_dict_in_generate": True,
            "disable_compile": True,
        }
        return torch.stack(model.generate(**batch, logits_processor=[lead], do_sample=False, **options).logits)

    def test_families_generate_with_padding(self):
        for family in FAMILIES:
            ours = build(family)
            move_layers(ours)
            eager, exact = (build(family, dtype, "eager") for dtype in (torch.bfloat16, torch.float32))
            for side, cache in (("left", "dynamic"), ("left", "static"), ("right", "dynamic")):
                with self.subTest(family, side=side, cache=cache):
                    batch, options = padded_batch(side), {"cache_implementation": cache}
                    logits, names = rig.operators_in(lambda: self.generated_logits(ours, batch, **options))  # noqa: B023
                    self.assert_as_accurate(
                        logits, *(self.generated_logits(each, batch, **options) for each in (eager, exact))
                    )
                    self.assertLessEqual({"tilejit::attention", "tilejit::gemm", "tilejit::rms_norm"}, set(names))
                    self.assertEqual("tilejit::moe" in names, "moe_intermediate_size" in FAMILIES[family])
                    self.assertFalse(set(names) & {"aten::scaled_dot_product_attention", "aten::_grouped_mm"})

    def test_a_static_cache_and_a_whole_graph(self):
        tokens, logits = torch.randint(1, 64, (1, 6), device=PLACE), []
        for dtype, way in ((torch.bfloat16, "tilejit"), (torch.bfloat16, "eager"), (torch.float32, "eager")):
            model = build("qwen3_moe", dtype, way)
            if way == "tilejit":
                move_layers(model)
            cache, step = StaticCache(model.config, 16), rig.compiled(model) if way == "tilejit" else model
            with torch.no_grad():
                first = model(tokens[:, :5], past_key_values=cache).logits
                logits.append(torch.cat([first, step(tokens[:, 5:], past_key_values=cache).logits], 1))
        self.assert_as_accurate(*logits)

    def test_training_under_autocast_on_packed_documents(self):
        tokens, positions = (
            torch.randint(1, 64, (1, 12), device=PLACE),
            torch.tensor([[*range(5), *range(7)]], device=PLACE),
        )

        def gradients(family, way, casts):
            model = build(family, torch.float32, way).train()
            if way == "tilejit":
                move_layers(model)
            with torch.autocast(tokens.device.type, torch.bfloat16, enabled=casts):
                model(tokens, position_ids=positions, labels=tokens, use_cache=False).loss.backward()
            return torch.cat([weight.grad.flatten() for weight in model.parameters()])

        for family in ("llama", "gemma2", "gpt_oss"):
            with self.subTest(family):
                self.assert_as_accurate(
                    gradients(family, "tilejit", True),
                    gradients(family, "eager", True),
                    gradients(family, "eager", False),
                )

    @rig.needs_gpu
    def test_a_llama_learns_as_it_does_in_pytorch(self):
        def losses(way):
            torch.manual_seed(0)
            config = AutoConfig.for_model("llama", **SIZES | {"hidden_size": 256, "intermediate_size": 512})
            model = AutoModelForCausalLM.from_config(config, attn_implementation=way).to(PLACE).train()
            if way == "tilejit":
                move_layers(model)
            optimizer, curve = torch.optim.AdamW(model.parameters(), lr=3e-4), []
            # A token is 1 to 4 above the one before its neighbour, so that the model must learn to attend.
            for tokens in torch.randint(1, 5, (200, 16, 64, 2), device=PLACE).cumsum(2).flatten(2) % 64:
                with torch.autocast(tokens.device.type, torch.bfloat16):
                    loss = model(tokens, labels=tokens, use_cache=False).loss
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                curve.append(loss.item())
            return torch.tensor(curve)

        ours, theirs = losses("tilejit"), losses("sdpa")
        distance = (ours / theirs - 1).abs().max()
        print(f"The loss falls from {ours[0]:.3f} to {ours[-1]:.3f}, at most {distance:.1e} from PyTorch's.")
        self.assertLess(ours[-1], 0.7 * ours[0])
        self.assertLess(distance, 0.02)

    def test_models_that_say_causality_only_by_their_masks(self):
        tokens = torch.randint(3, 64, (2, 8), device=PLACE)
        layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 64}
        layers |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.2}
        for family, sizes, inputs in (
            ("splinter", SIZES | {"initializer_range": 0.2}, {}),
            ("pegasus_x", layers, {"decoder_input_ids": tokens}),
            ("bigbird_pegasus", layers, {"decoder_input_ids": tokens, "attention_mask": (tokens > 20).long()}),
        ):

            def hidden(dtype, way, family=family, sizes=sizes, inputs=inputs):
                torch.manual_seed(0)
                model = AutoModel.from_config(AutoConfig.for_model(family, **sizes), attn_implementation=way)
                return model.eval().bfloat16().to(PLACE, dtype)(tokens, **inputs)[0]

            with self.subTest(family), torch.no_grad():
                ways = (torch.bfloat16, "tilejit"), (torch.bfloat16, "eager"), (torch.float32, "eager")
                self.assert_as_accurate(*(hidden(*way) for way in ways))

    def test_a_causal_model_makes_no_mask(self):
        with mock.patch("tilejit.transformers.attention", wraps=tilejit.torch.attention) as attention:
            build("llama")(torch.ones(1, 3, dtype=torch.long, device=PLACE))
        self.assertEqual(
            [(call.kwargs["mask"], call.kwargs["causal"]) for call in attention.mock_calls], [(None, True)] * 2
        )

    def test_a_model_without_the_interface_is_refused(self):
        for family in ("bloom", "mpnet", "falcon"):
            with (
                self.subTest(family),
                self.assertRaisesRegex(tilejit.Error, "attention interface"),
                torch.device("meta"),
            ):
                AutoModel.from_config(AutoConfig.for_model(family), attn_implementation="tilejit")

    def test_moved_layers_leave_unusual_calls_to_their_own_code(self):
        linear, norm = torch.nn.Linear(8, 8).to(PLACE, torch.bfloat16), torch.nn.LayerNorm(8, elementwise_affine=False)
        move_layers(torch.nn.Sequential(linear, norm))
        x = rig.normal(5, 8)
        jagged = torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
        self.assert_close(linear(jagged).values(), linear(x))
        self.assert_close(torch.func.grad(lambda row: linear(row).sum())(x[0]), linear.weight.sum(0))
        self.assertRaises(RuntimeError, norm, rig.normal(2, 9))

    def test_what_would_change_the_result_is_refused(self):
        model, tokens = build("llama"), torch.ones(1, 3, dtype=torch.long, device=PLACE)
        with self.assertRaisesRegex(tilejit.Error, "output_attentions"):
            model(tokens, output_attentions=True)
        with self.assertRaisesRegex(tilejit.Error, "block_indices"):
            model(tokens, block_indices=tokens)
        with self.assertRaisesRegex(tilejit.Error, "dtype of q is f32"):
            build("llama", torch.float32)(tokens)
        if not rig.ON_GPU:  # where it would end the process's CUDA context
            with self.assertRaisesRegex(RuntimeError, "no bias in its mask"):
                model(tokens, attention_mask=torch.ones(1, 1, 3, 3))
        model.train().model.layers[0].self_attn.attention_dropout = 0.1
        with self.assertRaisesRegex(tilejit.Error, "dropout"):
            model(tokens)

    def test_moved_layers_respect_adapters_hooks_and_patches(self):
        model, x = build("llama").requires_grad_(False), rig.normal(3, 32)
        names = list(model.state_dict())
        moved = move_layers(model)
        self.assertEqual(
            (moved["model.layers.0.mlp"], moved["model.norm"], moved["lm_head"]), ("gated_mlp", "rms_norm", "linear")
        )
        self.assertEqual((list(model.state_dict()), move_layers(model)), (names, moved))
        usual = model.model.layers[0].mlp
        for name, change in {
            "adapter": lambda mlp: setattr(mlp, "up_proj", rig.NegatingAdapter(mlp.up_proj)),
            "hook": lambda mlp: mlp.up_proj.register_forward_hook(lambda _module, _inputs, out: -out),
            "weight": lambda mlp: mlp.up_proj.weight.neg_(),
        }.items():
            with self.subTest(name):
                changed = pickle.loads(pickle.dumps(copy.deepcopy(usual)))
                self.assertIs(type(changed), type(usual))
                change(changed)
                self.assert_close(changed(x), -usual(x))
        with mock.patch.object(type(usual).__base__, "forward", lambda _, value: -value):
            self.assertTrue(torch.equal(usual(x), -x))

    def test_real_models(self):
        for name, loader in (
            ("sentence-transformers/all-MiniLM-L6-v2", AutoModel),
            ("HuggingFaceTB/SmolLM2-135M-Instruct", AutoModelForCausalLM),
        ):
            with self.subTest(name), torch.no_grad():
                try:
                    batch = AutoTokenizer.from_pretrained(name)(
                        ["A short text.", "And here is a longer one."], padding=True, return_tensors="pt"
                    ).to(PLACE)
                    ways = ((torch.bfloat16, "tilejit"), (torch.bfloat16, "eager"), (torch.float32, "eager"))
                    models = [
                        loader.from_pretrained(name, dtype=dtype, attn_implementation=way).to(PLACE)
                        for dtype, way in ways
                    ]
                except OSError as error:
                    self.skipTest(f"{name} can't be downloaded: {error}")
                if rig.ON_GPU or loader is AutoModel:
                    self.assertIn("linear", move_layers(models[0]).values())
                self.assert_as_accurate(*(model(**batch)[0][batch["attention_mask"].bool()] for model in models))


if __name__ == "__main__":
    rig.main()
