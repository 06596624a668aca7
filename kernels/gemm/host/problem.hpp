// What is to be computed, apart from the tensors' memory.
#pragma once
#include <algorithm>
#include <bit>
#include <limits>
#include <string_view>
#include <tilejit/kernels/gemm.hpp>

#include "host/out_scaling.hpp"
#include "weights/host/packed_form.hpp"

namespace tilejit::kernels {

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
/// Converting weights for 64 rows takes longer than loading them, so packed ones also have buckets of 8, 16 and 32.
std::vector<int> packed_m_buckets();

enum class GemmForm : std::uint8_t { plain, batched, grouped };

struct GemmProblem {
  DType a_dtype, b_dtype, out_dtype;
  int m, n, k;  ///< With `dynamic_m`, `m` is only the top of the range that the tuning is chosen for.
  bool dynamic_m;
  GemmForm form;
  int batch;  ///< Or the number of groups; 1 in a plain GEMM.
  bool transpose_a, transpose_b;
  GemmScaling scaling;
  bool bias;
  DType bias_dtype;
  GemmActivation activation;
  bool gated;  ///< There is an `up`.
  bool residual;
  bool tf32, fast_sums;
  bool gathers = false, scatters = false;  ///< There are `a_rows`; `out_rows`.
  OutScaling out_scaling = OutScaling::none;
  bool power_of_two_scales = false;
  bool constant_weights = false, batch_invariant = false;
  Quantization quantization = {};
  bool normalizes = false;  ///< There is a `normed`.
  DType norm_dtype = out_dtype;
  bool own_epilogue = false, own_gate = false;
  bool any_shape = false;  ///< The extents, but for the number of groups, are only what the tuning is chosen for.
  bool any_k = false;      ///< So is K, with or without the others.

  bool is_fp8() const { return kernels::is_fp8(a_dtype); }
  bool is_packed() const { return quantization.format != WeightFormat::none; }
  PackedForm packed_form() const { return {QuantizedGemm::name, quantization, n, k}; }
  /// No tile sees a whole row. So for scales by token, the GEMM leaves bf16 for a second kernel to quantize.
  GemmProblem before_token_scales() const;
  int weights() const { return gated ? 2 : 1; }
  bool outgrows_i32() const { return a_dtype == DType::i8 && k > longest_i8_sum; }
  /// Whether each step's product is made apart, and then added to the sum.
  bool promotes() const { return scaling == GemmScaling::block || (is_fp8() && !fast_sums) || outgrows_i32(); }
  DType product_dtype() const { return a_dtype == DType::i8 ? DType::i32 : DType::f32; }
  DType sum_dtype() const { return promotes() ? DType::f32 : product_dtype(); }
  /// Whether the epilogue needs no registers to speak of.
  bool has_light_epilogue() const {
    const bool is_precise = out_dtype == DType::f32 && activation > GemmActivation::relu;
    return !residual && !own_epilogue && !is_precise && !scatters && out_scaling == OutScaling::none;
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
  /// Whether the epilogue has a special function to compute for each element.
  bool has_smooth_activation() const { return activation > GemmActivation::relu || own_gate; }
  /// Whether offsets into it need 64 bits.
  bool has_wide_output() const { return static_cast<double>(m) * n * planes() >= 0x1p31; }
  /// Whether a row of the output is whole vectors, which one block can hold in its registers.
  bool has_rows_for_one_block() const { return n > 0 && n % 8 == 0 && n <= 16384; }
  /// The last bucket of a dynamic M has no end.
  bool has_unbounded_rows() const { return any_shape || (dynamic_m && m >= largest_m_bucket); }
  /// How many GEMMs have rows of their own.
  int planes() const { return form == GemmForm::batched ? batch : 1; }
};

/// Throws if the arguments and the options don't go together. Most shapes are left for the launch to check.
GemmProblem problem_of(std::string_view operation, const GemmArguments& arguments, const GemmOptions& options,
                       const Quantization& quantization);

struct WeightViews {
  std::string_view name;
  const TensorView& values;
  const std::optional<TensorView>&scale, &bias;
};

/// Appends them in the order of `GemmWeight`.
void add_weight(std::string_view operation, const GemmProblem& problem, const WeightViews& weight,
                std::vector<Argument>& arguments);

/// Throws for what isn't supported.
void check_problem(std::string_view operation, const GemmProblem& problem);

}  // namespace tilejit::kernels
