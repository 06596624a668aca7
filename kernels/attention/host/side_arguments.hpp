// What `Attention` and `PagedAttention` read alike from their arguments and options.
#pragma once
#include "attention/host/heads.hpp"
#include "host/broadcast.hpp"
#include "host/checks.hpp"

namespace tilejit::kernels {

/// `key_heads` is the number of k's dimension that counts them. The ranks must have been checked.
template <class Arguments, class Options>
Heads heads_of(const Arguments& given, int key_heads, const Options& options) {
  const Dims &q = given.q.shape(), &v = given.v.shape();
  Heads heads{given.q.dtype(),         to_int(q[1]),    to_int(given.k.shape()[key_heads]),
              to_int(q[q.size() - 1]), options.scale,   to_int(v[v.size() - 1]),
              given.k.dtype(),         options.soft_cap};
  if constexpr (requires { given.sinks; }) {
    heads.sinks = given.sinks.has_value();
    if (given.sinks) heads.sink_dtype = given.sinks->dtype();
  }
  return heads;
}

template <class Arguments, class Options>
Visibility visibility_of(std::string_view operation, const Arguments& given, const Options& options) {
  require(options.mask_block > 0, operation, "mask_block", options.mask_block, "a positive multiple of 64");
  return {options.causal, options.window, options.chunk, given.key_ranges.has_value(),
          given.block_mask ? options.mask_block : 0};
}

/// Appends what `SideInputs` declares, and the rules' arguments.
template <class Arguments>
void add_side_arguments(std::string_view operation, const Arguments& given, const Heads& heads, std::int64_t batch,
                        int mask_heads, std::vector<Argument>& all) {
  const bool scales = is_fp8(heads.kv_dtype);
  require_exactly_if(scales, operation, "k_scale", given.k_scale, "fp8 keys");
  require_exactly_if(scales, operation, "v_scale", given.v_scale, "fp8 values");
  if (scales)
    add_present(all, broadcast(*given.k_scale, {heads.key_count}), broadcast(*given.v_scale, {heads.key_count}));
  add_present(all, given.sinks, given.key_ranges);
  if (given.block_mask) all.emplace_back(broadcast(*given.block_mask, {batch, mask_heads}));
  all.insert(all.end(), given.extra.begin(), given.extra.end());
}

}  // namespace tilejit::kernels
