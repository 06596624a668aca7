#pragma once
#include <tilejit/kernels/weights.hpp>

#include "rope.hpp"

namespace engine {

/// What a model's config.json and generation_config.json say.
struct Config {
  static Config read(const std::filesystem::path& folder);

  tilejit::DType dtype;  ///< Of the activations and the KV cache.
  int vocabulary, hidden, width, heads, key_heads, head_size;
  int longest_context;
  float eps;
  bool ties_embeddings, has_qk_norm, has_sinks, has_attention_bias, has_mlp_bias;
  std::vector<int> windows;  ///< One for each layer; 0 is full attention.
  int experts = 0, chosen_experts = 0;
  Rope rope;
  tilejit::kernels::Quantization quantization;
  std::vector<int> stop_tokens;
};

}  // namespace engine
