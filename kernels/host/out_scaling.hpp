// How a result is quantized to 8 bits.
#pragma once
#include <array>

#include "host/checks.hpp"

namespace tilejit::kernels {

/// The extent that a block scale covers, and that fp8 products are summed over before they move to an f32 sum.
inline constexpr int scale_block = 128;

enum class OutScaling : std::uint8_t { none, token, block };

constexpr std::array<std::string_view, 3> names_of(OutScaling /*any*/) { return {"none", "token", "block"}; }

/// The scales' rank tells which is meant.
inline OutScaling out_scaling_of(std::string_view operation, const TensorView& out,
                                 const std::optional<TensorView>& out_scale) {
  if (!out_scale) return OutScaling::none;
  const int rank = out_scale->shape().size();
  require(rank == out.shape().size() || rank == out.shape().size() - 1, operation, "the rank of out_scale", rank,
          "that of out for blocks of 128, or one less for tokens");
  return rank == out.shape().size() ? OutScaling::block : OutScaling::token;
}

inline void check_out_scaling(std::string_view operation, OutScaling scaling, DType out, bool power_of_two_scales) {
  require(scaling <= OutScaling::block, operation, "out_scaling", static_cast<int>(scaling),
          "0 (none), 1 (token) or 2 (block)");
  require(scaling == OutScaling::none || out == DType::e4m3 || out == DType::e5m2 || out == DType::i8, operation,
          "the dtype of out", out, "e4m3, e5m2 or i8 to have an out_scale");
  require(scaling != OutScaling::none || !power_of_two_scales, operation, "power_of_two_scales", power_of_two_scales,
          "false where nothing is quantized");
}

}  // namespace tilejit::kernels
