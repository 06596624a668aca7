// What is to be computed, apart from the tensors' memory.
#pragma once
#include <algorithm>
#include <bit>
#include <limits>
#include <string_view>
#include <tilejit/kernels/gemm.hpp>

namespace tilejit::kernels {

/// The extent that a block scale covers, and that fp8 products are summed over before they move to an f32 sum.
inline constexpr int scale_block = 128;

/// The most products of i8 that an i32 is sure to hold.
inline constexpr int longest_i8_sum = std::numeric_limits<std::int32_t>::max() / (128 * 128);

/// A dynamic M is rounded up to a bucket, which has one tuning. With one for each power of two, that would lose 6% on
/// average to partly filled waves; with four, under 2%. Where all tiles run at once, their height has to fit closely.
inline constexpr int smallest_m_bucket = 64, largest_m_bucket = 8192;

/// The distance from the bucket of this M to the one before it.
constexpr int m_bucket_width(int m) {
  return m <= 1024 ? smallest_m_bucket : static_cast<int>(std::bit_ceil(static_cast<unsigned>(m))) / 8;
}

std::vector<int> m_buckets();

enum class GemmForm : std::uint8_t { plain, batched, grouped };

struct GemmProblem {
  DType a_dtype, b_dtype, out_dtype;
  int m, n, k;  ///< With `dynamic_m`, `m` is only the top of the range that the tuning is chosen for.
  bool dynamic_m;
  GemmForm form;
  int batch;  ///< Or the number of groups; 1 in a plain product.
  bool transpose_a, transpose_b;
  GemmScaling scaling;
  bool bias;
  DType bias_dtype;
  GemmActivation activation;
  bool gated;  ///< There is an `up`.
  bool residual;
  bool tf32, fast_sums;
  bool own_epilogue = false;
  bool any_shape = false;  ///< The extents, but for the number of groups, are only what the tuning is chosen for.

  bool is_fp8() const { return a_dtype == DType::e4m3 || a_dtype == DType::e5m2; }
  int weights() const { return gated ? 2 : 1; }
  bool outgrows_i32() const { return a_dtype == DType::i8 && k > longest_i8_sum; }
  /// Whether each step's product is made apart, and then added to the sum.
  bool promotes() const { return scaling == GemmScaling::block || (is_fp8() && !fast_sums) || outgrows_i32(); }
  DType product_dtype() const { return a_dtype == DType::i8 ? DType::i32 : DType::f32; }
  DType sum_dtype() const { return promotes() ? DType::f32 : product_dtype(); }
  /// Whether the epilogue needs no registers to speak of.
  bool has_light_epilogue() const {
    const bool is_precise = out_dtype == DType::f32 && activation > GemmActivation::relu;
    return !residual && !has_odd_output() && !own_epilogue && !is_precise && form != GemmForm::grouped;
  }
  /// Tensor cores take only 16-bit operands that don't run along K; others are transposed in shared memory.
  bool turns_operands() const { return size_of(a_dtype) != 2 && (transpose_a || !transpose_b); }
  /// Whether dense operands have rows that TMA can't take. In a transposed `a`, a group starts anywhere in a row.
  bool has_odd_operands() const {
    const int run = 16 / size_of(a_dtype);
    return (transpose_a && form == GemmForm::grouped) || (transpose_a ? m : k) % run != 0 ||
           (transpose_b ? k : n) % run != 0;
  }
  /// Whether the threads that multiply also load or transpose the operands.
  bool moves_operands() const { return turns_operands() || has_odd_operands(); }
  /// Whether a dense output has rows that TMA can't take.
  bool has_odd_output() const { return n % (16 / size_of(out_dtype)) != 0; }
  /// Whether offsets into it need 64 bits.
  bool has_wide_output() const { return static_cast<double>(m) * n * planes() >= 0x1p31; }
  /// The last bucket of a dynamic M has no end.
  bool has_unbounded_rows() const { return any_shape || (dynamic_m && m >= largest_m_bucket); }
  /// How many products have rows of their own.
  int planes() const { return form == GemmForm::batched ? batch : 1; }
};

/// Throws if the arguments and the options don't go together. Most shapes are left for the launch to check.
GemmProblem problem_of(std::string_view operation, const GemmArguments& arguments, const GemmOptions& options);

/// Throws for what isn't supported.
void check_problem(std::string_view operation, const GemmProblem& problem);

}  // namespace tilejit::kernels
