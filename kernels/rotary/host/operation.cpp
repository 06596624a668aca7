#include <cmath>

#include "host/broadcast.hpp"
#include "host/checks.hpp"
#include "rotary/host/parameters.hpp"

namespace tilejit::kernels {

void RotateAndAppendParameters::check(std::string_view operation) const {
  constexpr int widest_head = 1024;
  require(is_half(dtype), operation, "the dtype of q", dtype, "f16 or bf16");
  require(kv_dtype == dtype || (appends_keys() && is_fp8(kv_dtype)), operation, "the dtype of k_cache", kv_dtype,
          "q's, e4m3 or e5m2");
  require(is_wide_float(table_dtype), operation, "the dtype of cos_sin", table_dtype, "f16, bf16 or f32");
  require(is_wide_float(norm_dtype), operation, "the dtype of q_norm", norm_dtype, "f16, bf16 or f32");
  require(is_index(position_dtype), operation, "the dtype of positions", position_dtype, "i32 or i64");
  require(is_index(slot_dtype), operation, "the dtype of slots", slot_dtype, "i32 or i64");
  require(heads > 0, operation, "the number of heads in q", heads, "at least 1");
  require(key_heads > 0, operation, "the number of heads in k", key_heads, "at least 1");
  require(head_size > 0 && head_size <= widest_head, operation, "the head size of q", head_size, "from 1 to 1024");
  require(value_size >= 0 && value_size <= widest_head, operation, "the head size of v", value_size, "at most 1024");
  require(page_size >= 0, operation, "the page size of k_cache", page_size, "positive, or 0 for no cache");
  require(rotary_size >= 0 && rotary_size % 2 == 0 && rotary_size <= head_size, operation,
          "the number of columns of cos_sin", rotary_size, "even, and at most the head size");
  require(rotary_start >= 0 && rotary_start <= head_size - rotary_size, operation, "rotary_start", rotary_start,
          "from 0 to the head size less the columns of cos_sin");
}

PreparedLaunch RotateAndAppend::prepare(const Arguments& arguments, const Options& options) const {
  const auto& [q, k, cos_sin, positions, slots, k_cache, v, v_cache, k_scale, v_scale, q_norm, k_norm] = arguments;
  const bool scales = k_cache && is_fp8(k_cache->dtype());
  require_exactly_if(k_cache.has_value(), name, "slots", slots, "k_cache");
  require_exactly_if(v_cache.has_value(), name, "v", v, "v_cache");
  require_exactly_if(v && k_cache, name, "v_cache", v_cache, "k_cache");
  require_exactly_if(scales, name, "k_scale", k_scale, "an fp8 k_cache");
  require_exactly_if(scales && v, name, "v_scale", v_scale, "an fp8 v_cache");
  require_exactly_if(q_norm.has_value(), name, "k_norm", k_norm, "q_norm");
  require(options.eps >= 0 && std::isfinite(options.eps), name, "eps", options.eps, "finite, and 0 or more");
  require(std::isfinite(options.norm_offset), name, "norm_offset", options.norm_offset, "finite");

  const RotateAndAppendParameters parameters{.dtype = q.dtype(),
                                             .heads = extent_of(name, "q", q, 3, 1),
                                             .key_heads = extent_of(name, "k", k, 3, 1),
                                             .head_size = extent_of(name, "q", q, 3, 2),
                                             .page_size = k_cache ? extent_of(name, "k_cache", *k_cache, 4, 1) : 0,
                                             .value_size = v ? extent_of(name, "v", *v, 3, 2) : 0,
                                             .kv_dtype = k_cache.value_or(q).dtype(),
                                             .rotary_size = extent_of(name, "cos_sin", cos_sin, 2, 1),
                                             .rotary_start = options.rotary_start,
                                             .interleaved = options.interleaved,
                                             .table_dtype = cos_sin.dtype(),
                                             .position_dtype = positions.dtype(),
                                             .slot_dtype = slots.value_or(positions).dtype(),
                                             .norm = q_norm.has_value(),
                                             .norm_dtype = q_norm.value_or(q).dtype(),
                                             .inverse = options.inverse};
  require(!k_cache || parameters.page_size > 0, name, "the page size of k_cache", parameters.page_size, "positive");
  require(!v || parameters.value_size > 0, name, "the head size of v", parameters.value_size, "positive");

  std::vector<Argument> all = present(q, k, cos_sin, positions, slots, k_cache, v, v_cache);
  for (const std::optional<TensorView>* scale : {&k_scale, &v_scale}) {
    if (*scale) all.emplace_back(broadcast(**scale, {parameters.key_heads}));
  }
  if (q_norm) add_present(all, q_norm, k_norm, options.eps, options.norm_offset);
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
