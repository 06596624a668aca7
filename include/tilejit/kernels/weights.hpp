// Quantized weights, from the layouts of checkpoints to the one that `QuantizedGemm` and `Moe` read.
#pragma once
#include <cstdint>
#include <optional>
#include <tilejit/kernels/operation.hpp>

namespace tilejit::kernels {

enum class WeightFormat : std::uint8_t {
  none,
  gptq,                  ///< Its files hold each zero point less 1.
  gptq_v2,               ///< Its files hold the zero points as they are.
  awq,                   ///< AutoAWQ's version `gemm`.
  pack_quantized,        ///< Of compressed-tensors.
  int_quantized,         ///< Of compressed-tensors.
  mxfp4,                 ///< As in gpt-oss.
  nvfp4,                 ///< Of ModelOpt, whose tensor scale multiplies.
  nvfp4_pack_quantized,  ///< Of compressed-tensors, whose tensor scale divides.
  fp8,                   ///< e4m3.
  q4_0,                  ///< Of GGUF.
  q8_0,                  ///< Of GGUF.
};

/// What a checkpoint's configuration says. Give the same one to `PackWeights` and to whatever takes its result.
struct Quantization {
  WeightFormat format = WeightFormat::none;
  int bits = 0;                    ///< 4 or 8. Needed where the format has both.
  int group_size = 0;              ///< The inputs that share a scale, or -1 for all. Needed unless the format fixes it.
  bool symmetric = false;          ///< Integer codes have no zero points.
  bool act_order = false;          ///< `g_idx` says which group each input is in.
  DType scale_dtype = DType::f16;  ///< Of the scales of groups of integer codes: f16, bf16 or f32.
  int version = 1;                 ///< Of the packed form. Store it with packed weights, and pass it with them.
};

/// The tensors as the checkpoint has them, with any strides. For experts, all have a leading dimension.
struct PackWeightsArguments {
  TensorView codes;  ///< `qweight`, `weight_packed`, `weight` or `blocks`; or all the bytes of a GGUF tensor.
  std::optional<TensorView> scales = std::nullopt;
  std::optional<TensorView> zeros = std::nullopt;
  std::optional<TensorView> g_idx = std::nullopt;
  std::optional<TensorView> tensor_scale = std::nullopt;  ///< Of NVFP4: one f32, or one for each output.
  std::optional<TensorView> packed = std::nullopt;        ///< Written: dense u8 of `output_shape`.
};

/// Rearranges a weight once, at load.
class PackWeights : public ReadyOperation<PackWeights, PackWeightsArguments, Quantization> {
 public:
  static constexpr std::string_view name = "pack_weights";
  using ReadyOperation::ReadyOperation;

  /// That of `packed`, which needn't be given: [N, bytes], after the number of experts.
  static Dims output_shape(const Arguments& arguments, const Options& options);

  PreparedLaunch prepare(const Arguments& arguments, const Options& options) const;
};

}  // namespace tilejit::kernels
