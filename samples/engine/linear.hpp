// Weights, in 16 bits or quantized.
#pragma once
#include <tilejit/kernels/gemm.hpp>

#include "checkpoint.hpp"
#include "config.hpp"

namespace engine {

struct Linear {
  /// A module of the checkpoint, and its outputs.
  using Part = std::pair<std::string, int>;

  /// Modules that take the same inputs become one matrix.
  static Linear load(Checkpoint& checkpoint, const Config& config, const std::vector<Part>& parts, int inputs,
                     bool has_bias);

  /// Starts a call, to which the caller may add.
  tilejit::kernels::GemmArguments arguments(const tilejit::TensorView& x, const tilejit::TensorView& out) const {
    return {.a = x, .b = weight, .out = out, .bias = bias};
  }
  /// With an `up`, it is SwiGLU.
  void launch(const tilejit::kernels::GemmArguments& arguments, tilejit::Stream stream, float eps = 0) const;
  void apply(const tilejit::TensorView& x, const tilejit::TensorView& out, tilejit::Stream stream) const {
    launch(arguments(x, out), stream);
  }

  tilejit::Array weight;
  std::optional<tilejit::Array> bias = std::nullopt;
  tilejit::kernels::Quantization quantization = {};
};

/// gpt-oss's, in MXFP4.
struct Experts {
  static Experts load(Checkpoint& checkpoint, const Config& config, const std::string& module);

  /// Adds the result to `residual`.
  void apply(const tilejit::TensorView& x, const tilejit::TensorView& router_logits,
             const tilejit::TensorView& residual, tilejit::Stream stream) const;

  Linear router;
  int chosen;
  tilejit::Array gate, up, down, gate_up_bias, down_bias;
};

}  // namespace engine
