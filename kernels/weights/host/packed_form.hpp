// Where the parts of a packed weight lie in its bytes. docs/formats.md describes version 1.
#pragma once
#include <optional>
#include <vector>

#include "weights/host/formats.hpp"

namespace tilejit::kernels {

/// A dense tensor within the bytes.
struct PackedSection {
  std::string_view name;
  DType dtype;
  Dims shape;
  std::int64_t offset;
  std::int64_t bytes;
};

struct PackedForm {
  static constexpr int block_rows = 16, block_words = 128;  ///< A block of codes is one 16-byte load of a warp.
  static constexpr int least_span = 64;
  /// NVFP4's weights are made this many powers of two too small, so that one product both decodes and scales them.
  static constexpr int nvfp4_headroom = 7;

  /// `quantization` is completed. Throws for extents that don't fit it.
  PackedForm(std::string_view operation, const Quantization& quantization, int outputs, int inputs);

  int block_depth() const { return block_words * 32 / block_rows / bits; }
  /// The inputs that one row of scales or zero points covers, and its groups.
  int span() const { return std::max(group, least_span); }
  int groups_in_span() const { return span() / group; }
  /// Whether steps of this depth start and end with spans, or stay within one.
  bool takes_steps_of(int depth) const {
    return depth % least_span == 0 && (span() >= k || depth % span() == 0 || span() % depth == 0);
  }
  /// Of the codes, scales and zero points of one output, for a step.
  int step_bytes(int depth) const;

  /// Appends a view of each section of `packed`, which has `matrices` unless that is empty.
  void add_views(std::string_view operation, std::string_view name, const TensorView& packed,
                 std::optional<int> matrices, std::vector<Argument>& arguments) const;
  /// Throws unless `packed` is dense and aligned u8 of the right shape.
  void check_view(std::string_view operation, std::string_view name, const TensorView& packed,
                  std::optional<int> matrices) const;
  Dims shape(std::optional<int> matrices) const;

  CodeKind kind;
  int bits;
  int true_n, n, k;    ///< The last two are padded.
  int group;           ///< `k` where a row has one.
  int scale_rows = 1;  ///< The outputs that share a scale.
  std::int64_t row_bytes = 0;

  PackedSection codes;                      ///< u32 [k / block_depth, n / 16, 128]
  std::optional<PackedSection> scales;      ///< [spans, n / scale_rows * groups_in_span]
  std::optional<PackedSection> zeros;       ///< u4 or i8 [spans, n * groups_in_span]
  std::optional<PackedSection> row_scales;  ///< f32 [n], which multiply the sums
  std::optional<PackedSection> order;       ///< i32 [k]: the input that each column of the codes takes
};

}  // namespace tilejit::kernels
