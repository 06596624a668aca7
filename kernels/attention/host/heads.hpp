#pragma once
#include <string_view>
#include <tilejit/parameter_struct.hpp>

namespace tilejit::kernels {

/// What every attention kernel computes.
struct Heads {
  DType dtype;
  int count;
  int key_count;
  int size;
  float scale;  ///< 0 for the usual one.
  int value_size;
  DType kv_dtype;
  float soft_cap = 0;
  bool sinks = false;
  DType sink_dtype = DType::f32;
  bool values_in_keys = false;  ///< A value is the start of its key, and no argument of its own.

  /// The query heads that share a KV head.
  int group() const { return count / key_count; }
  bool is_quantized() const { return kv_dtype != dtype; }
  float score_scale() const;

  // In two parts, because manifests may give parameters by position.
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.count, "heads");
    parameter(self.key_count, "key_heads");
    parameter(self.size, "head_size");
    parameter(self.scale, "scale", 0);
  }
  static void list_rest(auto& self, auto&& parameter) {
    parameter(self.value_size, "value_size", Like{"head_size"});
    parameter(self.kv_dtype, "kv_dtype", Like{"dtype"});
    parameter(self.soft_cap, "soft_cap", 0);
    parameter(self.sinks, "sinks", false);
    parameter(self.sink_dtype, "sink_dtype", DType::f32);
  }
  void check(std::string_view operation) const;
};

/// Which keys a query sees.
struct Visibility {
  bool causal = false;
  int window = 0;
  int chunk = 0;
  bool key_ranges = false;
  int mask_block = 0;  ///< 0 without a block mask.

  /// Whether a later query's keys may start later.
  bool is_local() const { return window > 0 || chunk > 0; }

  static void list_rest(auto& self, auto&& parameter) {
    parameter(self.chunk, "chunk", 0);
    parameter(self.key_ranges, "key_ranges", false);
    parameter(self.mask_block, "mask_block", 0);
  }
  void check(std::string_view operation) const;
};

}  // namespace tilejit::kernels
