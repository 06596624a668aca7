#pragma once
#include <optional>
#include <tilejit/kernels/attention_rules.hpp>

#include "attention/host/heads.hpp"
#include "tensor_if.hpp"

namespace tilejit::kernels {

/// The optional arguments that every attention takes last, and the user's rules.
struct SideInputs {
  /// `mask_shape` is asked only if there is a block mask, since it may name dynamic extents.
  SideInputs(const Heads& heads, const Visibility& visibility, const T::Expr& batch,
             const std::function<T::Extents()>& mask_shape, const MakeAttentionRules& make_rules)
      : k_scale(tensor_if(heads.is_quantized(), "k_scale", {heads.key_count}, T::f32)),
        v_scale(tensor_if(heads.is_quantized(), "v_scale", {heads.key_count}, T::f32)),
        sinks(tensor_if(heads.sinks, "sinks", {heads.count}, heads.sink_dtype)),
        key_ranges(tensor_if(visibility.key_ranges, "key_ranges", {batch, 2}, T::i32)),
        block_mask(visibility.mask_block > 0 ? std::optional(T::Tensor("block_mask", mask_shape(), T::boolean))
                                             : std::nullopt),
        rules(make_rules ? make_rules() : AttentionRules{}) {}

  const std::optional<T::Tensor> k_scale, v_scale, sinks, key_ranges, block_mask;
  const AttentionRules rules;
};

}  // namespace tilejit::kernels
