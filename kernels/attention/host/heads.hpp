#pragma once
#include <string_view>
#include <tilejit/dtype.hpp>

namespace tilejit::kernels {

/// The parameters that every attention kernel has.
struct Heads {
  DType dtype;
  int count;
  int key_count;
  int size;
  float scale;  ///< 0 for the usual one.

  /// The query heads that share a key head.
  int group() const { return count / key_count; }
  float score_scale() const;

  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.count, "heads");
    parameter(self.key_count, "key_heads");
    parameter(self.size, "head_size");
    parameter(self.scale, "scale", 0);
  }
};

void check_heads(std::string_view operation, const Heads& heads);
void check_key_tiles(std::string_view operation, int tile_keys, int stages);

}  // namespace tilejit::kernels
