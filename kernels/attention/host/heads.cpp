#include "attention/host/heads.hpp"

#include <cmath>

#include "host/checks.hpp"

namespace tilejit::kernels {

float Heads::score_scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(size)); }

void Heads::check(std::string_view operation) const {
  require(is_half(dtype), operation, "the dtype of q", dtype, "f16 or bf16");
  require(kv_dtype == dtype || is_fp8(kv_dtype), operation, "the dtype of k", kv_dtype, "q's, e4m3 or e5m2");
  require(size > 0 && size <= 576 && size % 8 == 0, operation, "the head size of q", size, "a multiple of 8 up to 576");
  require(value_size > 0 && value_size <= std::min(size, 512) && value_size % 8 == 0, operation, "the head size of v",
          value_size, "a multiple of 8 up to 512, and at most q's");
  require(count > 0, operation, "the number of heads in q", count, "at least 1");
  require(key_count > 0 && count % key_count == 0, operation, "the number of heads in k", key_count,
          "a divisor of q's " + std::to_string(count));
  require(scale >= 0 && std::isfinite(scale), operation, "scale", scale, "positive and finite, or 0 for the usual one");
  require(soft_cap == 0 || (soft_cap > 0 && std::isnormal(score_scale() / soft_cap)), operation, "soft_cap", soft_cap,
          "positive and finite, or 0 for none");
  require(is_wide_float(sink_dtype), operation, "the dtype of sinks", sink_dtype, "f16, bf16 or f32");
}

void Visibility::check(std::string_view operation) const {
  require(window >= 0, operation, "window", window, "positive, or 0 for none");
  require(chunk >= 0 && chunk <= 1 << 30, operation, "chunk", chunk, "from 1 to 2^30, or 0 for none");
  require(mask_block >= 0 && mask_block % 64 == 0, operation, "mask_block", mask_block, "a positive multiple of 64");
}

}  // namespace tilejit::kernels
