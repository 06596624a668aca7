#pragma once
#include <tilejit/kernels/rotary.hpp>
#include <tilejit/parameter_struct.hpp>

#include "host/fields.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(RotateAndAppendArguments, q, k, cos_sin, positions, slots, k_cache, v, v_cache, k_scale, v_scale, q_norm,
               k_norm);
TILEJIT_FIELDS(RotateAndAppendOptions, interleaved, rotary_start, eps, norm_offset, inverse);

struct RotateAndAppendParameters {
  using Operation = RotateAndAppend;
  static constexpr KernelInterface interface {
    RotateAndAppend::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.heads, "heads");
    parameter(self.key_heads, "key_heads");
    parameter(self.head_size, "head_size");
    parameter(self.page_size, "page_size");
    parameter(self.value_size, "value_size", Like{"head_size"});
    parameter(self.kv_dtype, "kv_dtype", Like{"dtype"});
    parameter(self.rotary_size, "rotary_size", Like{"head_size"});
    parameter(self.rotary_start, "rotary_start", 0);
    parameter(self.interleaved, "interleaved", false);
    parameter(self.table_dtype, "table_dtype", DType::f32);
    parameter(self.position_dtype, "position_dtype", DType::i32);
    parameter(self.slot_dtype, "slot_dtype", Like{"position_dtype"});
    parameter(self.norm, "norm", false);
    parameter(self.norm_dtype, "norm_dtype", Like{"dtype"});
    parameter(self.inverse, "inverse", false);
  }
  void check(std::string_view operation) const;

  bool appends_keys() const { return page_size > 0; }
  bool appends_values() const { return appends_keys() && value_size > 0; }
  bool is_quantized() const { return kv_dtype != dtype; }

  DType dtype;
  int heads, key_heads, head_size;
  int page_size;   ///< 0 without a cache.
  int value_size;  ///< 0 without values.
  DType kv_dtype;
  int rotary_size, rotary_start;
  bool interleaved;
  DType table_dtype, position_dtype, slot_dtype;
  bool norm;
  DType norm_dtype;
  bool inverse;
};

}  // namespace tilejit::kernels
