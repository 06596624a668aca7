#include "config.hpp"

#include "checkpoint.hpp"

namespace engine {
namespace {

using tilejit::DType;
using tilejit::kernels::Quantization;
using tilejit::kernels::WeightFormat;

/// Which layers are quantized shows in the names of their tensors, and the rest here only steered the quantizer.
Quantization read_quantization(Fields given) {
  const auto method = given.get<std::string>("quant_method");
  Quantization result;
  if (method == "gptq") {
    const auto format = given.get("checkpoint_format", given.get<std::string>("format", "gptq"));
    if (format != "gptq" && format != "gptq_v2") given.refuse("checkpoint_format", "gptq or gptq_v2");
    result = {format == "gptq" ? WeightFormat::gptq : WeightFormat::gptq_v2, given.count("bits"),
              given.get<int>("group_size"), given.get("sym", true), given.get("desc_act", false)};
    given.require("pack_dtype", "int32");
    given.ignore({"lm_head"});
  } else if (method == "awq") {
    result = {WeightFormat::awq, given.count("bits"), given.get<int>("group_size")};
    given.require("zero_point", true);
    given.require("format", "gemm");
    if (const auto version = given.get<std::string>("version", "gemm"); version != "gemm" && version != "GEMM")
      given.refuse("version", "gemm");
    given.ignore({"do_fuse", "fuse_max_seq_len", "modules_to_fuse", "sym"});
  } else if (method == "fp8") {
    result = {.format = WeightFormat::fp8, .group_size = 128};
    if (given.get<Json>("weight_block_size") != Json{128, 128}) given.refuse("weight_block_size", "[128, 128]");
    given.require("activation_scheme", "dynamic");
    given.require("fmt", "e4m3");
    given.ignore({"scale_fmt"});
  } else if (method == "mxfp4") {
    result = {WeightFormat::mxfp4};
  } else {
    given.refuse("quant_method", "gptq, awq, fp8 or mxfp4");
  }
  // clang-format off
  given.ignore({"modules_to_not_convert", "backend", "exllama_config", "damp_percent", "damp_auto_increment", "meta",
                "true_sequential", "static_groups", "act_group_aware", "dataset", "tokenizer", "batch_size",
                "model_seqlen", "pad_token_id", "max_input_length", "cache_block_outputs", "block_name_to_quantize",
                "module_name_preceding_first_block", "modules_in_block_to_quantize", "use_cuda_fp16", "use_exllama",
                "disable_exllama", "model_name_or_path", "model_file_base_name"});
  // clang-format on
  given.refuse_rest();
  return result;
}

std::vector<int> read_windows(Fields& given, const std::string& family) {
  constexpr int most_layers = 1024;
  const int layers = given.count("num_hidden_layers");
  if (layers > most_layers) given.refuse("num_hidden_layers", "at most 1024");
  std::vector<int> windows(layers);
  if (family == "llama") return windows;

  const bool alternates = family == "gpt_oss", may_slide = alternates || given.get("use_sliding_window", false);
  const bool slides = may_slide && !given.is_null("sliding_window");
  const int window = given.count("sliding_window", alternates ? 128 : 4096), first = given.get("max_window_layers", 28);
  for (int layer = 0; layer < layers; ++layer)
    windows[layer] = slides && (alternates ? layer % 2 == 0 : layer >= first) ? window : 0;
  if (!given.has("layer_types")) return windows;
  const auto kinds = given.get<std::vector<std::string>>("layer_types");
  if (std::ssize(kinds) != layers) given.refuse("layer_types", "as long as num_hidden_layers");
  for (int layer = 0; layer < layers; ++layer) {
    windows[layer] = slides && kinds[layer] == "sliding_attention" ? window : 0;
    if (windows[layer] == 0 && kinds[layer] != "full_attention")
      given.refuse("layer_types", "full_attention or, with a sliding window, sliding_attention");
  }
  return windows;
}

/// Without a word in config.json, transformers goes by the weights.
DType read_dtype(Fields& given, const std::filesystem::path& folder) {
  const auto name = given.get("dtype", given.get<std::string>("torch_dtype", ""));
  if (name.empty()) {
    const Checkpoint only_mapped(folder, tilejit::Device::open("interpreter"));
    return only_mapped.peek("model.embed_tokens.weight").dtype == DType::f16 ? DType::f16 : DType::bf16;
  }
  if (name != "float16" && name != "bfloat16" && name != "float32")
    given.refuse(given.has("dtype") ? "dtype" : "torch_dtype", "float16, bfloat16 or float32");
  return name == "float16" ? DType::f16 : DType::bf16;
}

std::vector<int> read_stop_tokens(Fields& given, std::vector<int> usual) {
  if (!given.has("eos_token_id")) return usual;
  if (given.get<Json>("eos_token_id").is_array()) return given.get<std::vector<int>>("eos_token_id");
  return {given.get<int>("eos_token_id")};
}

}  // namespace

Config Config::read(const std::filesystem::path& folder) {
  Fields given(read_json(folder / "config.json"), (folder / "config.json").string());
  const auto family = given.get<std::string>("model_type");
  const std::map<std::string, std::string> architectures{
      {"llama", "LlamaForCausalLM"}, {"qwen3", "Qwen3ForCausalLM"}, {"gpt_oss", "GptOssForCausalLM"}};
  if (!architectures.contains(family)) given.refuse("model_type", "llama, qwen3 or gpt_oss");
  given.require("architectures", Json::array({architectures.at(family)}));
  given.require("hidden_act", "silu");
  given.require("is_causal", true);
  const bool is_oss = family == "gpt_oss";

  Config config{};
  config.dtype = read_dtype(given, folder);
  config.vocabulary = given.count("vocab_size");
  config.hidden = given.count("hidden_size");
  config.width = given.count("intermediate_size");
  config.heads = given.count("num_attention_heads");
  config.key_heads = given.count("num_key_value_heads", family == "llama" ? config.heads : 0);
  config.head_size = given.count("head_dim", family == "llama" ? config.hidden / config.heads : 0);
  if (config.head_size % 8 != 0 || config.head_size > 512) given.refuse("head_dim", "a multiple of 8 up to 512");
  if (config.heads > 4096) given.refuse("num_attention_heads", "at most 4096");
  if (config.heads % config.key_heads != 0) given.refuse("num_key_value_heads", "a divisor of num_attention_heads");
  config.longest_context = given.count("max_position_embeddings");
  config.eps = static_cast<float>(given.get<double>("rms_norm_eps"));
  config.ties_embeddings = given.get("tie_word_embeddings", false);
  config.has_qk_norm = family == "qwen3";
  config.has_sinks = is_oss;
  config.has_attention_bias = given.get("attention_bias", is_oss);
  config.has_mlp_bias = family == "llama" && given.get("mlp_bias", false);
  config.windows = read_windows(given, family);
  if (is_oss && !given.has("rope_scaling") && !given.has("rope_parameters")) given.refuse("rope_parameters", "given");
  config.rope = Rope::read(given, config.head_size, is_oss ? 150'000 : 10'000);
  if (given.has("quantization_config")) config.quantization = read_quantization(given.child("quantization_config"));
  if (is_oss != (config.quantization.format == WeightFormat::mxfp4))
    given.refuse("quantization_config", "mxfp4 for gpt-oss, and for no other model");
  if (is_oss) {
    config.experts = given.count("num_local_experts");
    config.chosen_experts = given.count("num_experts_per_tok");
    given.require("experts_per_token", config.chosen_experts);
    given.require("swiglu_limit", 7);
    given.ignore({"initial_context_length", "router_aux_loss_coef", "output_router_logits"});
  }

  config.stop_tokens = read_stop_tokens(given, {});
  if (const std::filesystem::path path = folder / "generation_config.json"; exists(path)) {
    Fields generation(read_json(path), path.string());  // Its settings for sampling are the caller's to pass on.
    config.stop_tokens = read_stop_tokens(generation, config.stop_tokens);
  }
  given.ignore({"transformers_version", "transformers.js_config", "is_llama_config", "unsloth_version", "unsloth_fixed",
                "bos_token_id", "pad_token_id", "use_cache", "attention_dropout", "initializer_range",
                "pretraining_tp"});
  given.refuse_rest();
  return config;
}

}  // namespace engine
