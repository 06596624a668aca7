#include "linear.hpp"

#include <algorithm>

#include "kernels.hpp"

namespace engine {
namespace {

using namespace tilejit::kernels;
using tilejit::Array;
using tilejit::Dims;
using tilejit::DType;
using tilejit::TensorView;
using tilejit::lang::ceildiv;

constexpr Quantization mxfp4{WeightFormat::mxfp4};

Array packed(PackWeightsArguments stored, const Quantization& quantization) {
  Array result = stored.codes.device().empty(PackWeights::output_shape(stored, quantization), DType::u8);
  stored.packed = result;
  PackWeights()(stored, quantization);
  return result;
}

/// Every other output of each expert.
TensorView alternate(const TensorView& both, int first) {
  Dims shape = both.shape(), strides = both.strides();
  const std::int64_t offset = first * strides[1] * size_of(both.dtype());
  shape[1] /= 2;
  strides[1] *= 2;
  return both.part(offset, both.dtype(), shape, strides);
}

/// The tensors of several modules that become one matrix.
class Joined {
 public:
  Joined(Checkpoint& checkpoint, const std::vector<Linear::Part>& parts, int inputs)
      : checkpoint_(checkpoint), parts_(parts), inputs_(inputs) {}

  bool has(const std::string& name) const { return checkpoint_.has(parts_[0].first + "." + name); }

  Array floats(const std::string& name, DType dtype, bool is_matrix) const {
    return converted(checkpoint_.upload(take(name,
                                             [&](int n) {
                                               return is_matrix ? Dims{n, inputs_} : Dims{n};
                                             })),
                     dtype);
  }

  Linear block_fp8(const Quantization& quantization) const {
    constexpr int block = 128;
    require_multiples_of(block);
    const Array codes = checkpoint_.upload(take(
        "weight",
        [&](int n) {
          return Dims{n, inputs_};
        },
        DType::e4m3));
    const Array scales = checkpoint_.upload(take("weight_scale_inv", [&](int n) {
      return Dims{ceildiv(n, block), ceildiv(inputs_, block)};
    }));
    return {packed({codes, scales}, quantization), std::nullopt, quantization};
  }

  /// GPTQ packs words along the inputs, and AWQ along the outputs.
  Linear integers(Quantization quantization) const {
    if (quantization.bits != 4 && quantization.bits != 8)
      fail("weights of {} bits aren't supported.", quantization.bits);
    const bool is_awq = quantization.format == WeightFormat::awq;
    const int in_word = 32 / quantization.bits, size = quantization.group_size > 0 ? quantization.group_size : inputs_;
    const int groups = ceildiv(inputs_, size);
    require_multiples_of(in_word);
    const auto words = [&](int n) { return is_awq ? Dims{inputs_, n / in_word} : Dims{ceildiv(inputs_, in_word), n}; };
    const Array codes = checkpoint_.upload(take("qweight", words, DType::i32), 1);
    const Array scales = checkpoint_.upload(take("scales", [&](int n) { return Dims{groups, n}; }), 1);
    const Array zeros = checkpoint_.upload(take(
                                               "qzeros",
                                               [&](int n) {
                                                 return Dims{groups, ceildiv(n, in_word)};
                                               },
                                               DType::i32),
                                           1);
    quantization.scale_dtype = scales.dtype();
    PackWeightsArguments stored{codes, scales, zeros};
    if (quantization.symmetric) {
      const std::uint32_t ones = quantization.bits == 4 ? 0x1111'1111 : 0x0101'0101;
      const std::uint32_t middles =
          ones * ((1U << (quantization.bits - 1)) - (quantization.format == WeightFormat::gptq ? 1 : 0));
      if (std::ranges::count(zeros.download<int>(), static_cast<int>(middles)) != zeros.size())
        fail("config.json says sym, but the zero points of {} aren't all in the middle.", parts_[0].first);
      stored.zeros.reset();
    }
    const std::optional<Array> order = read_order(quantization.act_order, size);
    stored.g_idx = order;
    return {packed(stored, quantization), std::nullopt, quantization};
  }

 private:
  std::vector<Stored> take(const std::string& name, const std::function<Dims(int)>& shape_for,
                           std::optional<DType> dtype = std::nullopt) const {
    std::vector<Stored> tensors;
    for (const auto& [module, outputs] : parts_)
      tensors.push_back(checkpoint_.take(fmt::format("{}.{}", module, name), shape_for(outputs), dtype));
    return tensors;
  }

  void require_multiples_of(int unit) const {
    for (const auto& [module, outputs] : parts_) {
      if (parts_.size() > 1 && outputs % unit != 0)
        fail("{} has {} outputs, but in this format they must be a multiple of {}.", module, outputs, unit);
    }
  }

  /// GPTQ's group of each input, unless they are in order.
  std::optional<Array> read_order(bool act_order, int group_size) const {
    if (!act_order && !has("g_idx")) return std::nullopt;
    const std::vector<Stored> orders = take(
        "g_idx", [&](int /*outputs*/) { return Dims{inputs_}; }, DType::i32);
    std::vector<int> in_order(inputs_);
    for (int input = 0; input < inputs_; ++input) in_order[input] = input / group_size;
    for (const Stored& order : orders) {
      if (!std::ranges::equal(order.bytes, act_order ? orders[0].bytes : std::as_bytes(std::span(in_order))))
        fail("{} must be {}.", order.name,
             act_order ? "the same as " + orders[0].name : "in order, since desc_act is false");
    }
    return act_order ? std::optional(checkpoint_.upload({orders[0]})) : std::nullopt;
  }

  Checkpoint& checkpoint_;
  const std::vector<Linear::Part>& parts_;
  int inputs_;
};

}  // namespace

Linear Linear::load(Checkpoint& checkpoint, const Config& config, const std::vector<Part>& parts, int inputs,
                    bool has_bias) {
  const Joined joined(checkpoint, parts, inputs);
  const WeightFormat format = config.quantization.format;
  const bool has_words = format == WeightFormat::gptq || format == WeightFormat::gptq_v2 || format == WeightFormat::awq;
  Linear linear = has_words && !joined.has("weight") ? joined.integers(config.quantization)
                  : format == WeightFormat::fp8 && joined.has("weight_scale_inv")
                      ? joined.block_fp8(config.quantization)
                      : Linear{joined.floats("weight", config.dtype, true)};
  // Some quantizers give every layer a bias.
  if (has_bias || (has_words && joined.has("bias"))) linear.bias = joined.floats("bias", config.dtype, false);
  return linear;
}

void Linear::launch(const GemmArguments& arguments, tilejit::Stream stream, float eps) const {
  const GemmActivation activation = arguments.up ? GemmActivation::silu : GemmActivation::none;
  // Constant weights start to load while the kernel before is still running.
  if (quantization.format == WeightFormat::none) {
    Gemm()(arguments, {.transpose_b = true, .activation = activation, .constant_weights = true, .eps = eps}, stream);
  } else {
    QuantizedGemm()(arguments,
                    {.quantization = quantization, .activation = activation, .constant_weights = true, .eps = eps},
                    stream);
  }
}

Experts Experts::load(Checkpoint& checkpoint, const Config& config, const std::string& module) {
  constexpr int block = 32;
  const std::int64_t experts = config.experts;
  const auto read = [&](const std::string& name, std::int64_t outputs, int inputs) {
    const std::string stem = module + ".experts." + name;
    return std::tuple(
        checkpoint.upload(
            {checkpoint.take(stem + "_blocks", {experts, outputs, inputs / block, block / 2}, DType::u8)}),
        checkpoint.upload({checkpoint.take(stem + "_scales", {experts, outputs, inputs / block}, DType::u8)}),
        checkpoint.load(stem + "_bias", {experts, outputs}, config.dtype));
  };
  const auto [codes, scales, bias] = read("gate_up_proj", std::int64_t{2} * config.width, config.hidden);
  const auto [down_codes, down_scales, down_bias] = read("down_proj", config.hidden, config.width);
  return {.router = Linear::load(checkpoint, config, {{module + ".router", config.experts}}, config.hidden, true),
          .chosen = config.chosen_experts,
          .gate = packed({alternate(codes, 0), alternate(scales, 0)}, mxfp4),
          .up = packed({alternate(codes, 1), alternate(scales, 1)}, mxfp4),
          .down = packed({down_codes, down_scales}, mxfp4),
          .gate_up_bias = bias,
          .down_bias = down_bias};
}

void Experts::apply(const TensorView& x, const TensorView& router_logits, const TensorView& residual,
                    tilejit::Stream stream) const {
  router.apply(x, router_logits, stream);
  own_kernels().experts({.x = x,
                         .gate = gate,
                         .down = down,
                         .out = residual,
                         .up = up,
                         .logits = router_logits,
                         .gate_bias = alternate(gate_up_bias, 0),
                         .up_bias = alternate(gate_up_bias, 1),
                         .down_bias = down_bias,
                         .residual = residual},
                        {.top_k = chosen, .quantization = mxfp4}, stream);
}

}  // namespace engine
