#include "gemm/host/problem.hpp"

#include <algorithm>

#include "host/checks.hpp"

namespace tilejit::kernels {
namespace {

using enum DType;

constexpr int max_groups = 4096;

/// Tiles may overhang the end, and their indices must still fit in an i32.
int checked_extent(std::string_view operation, std::string_view name, std::int64_t extent) {
  require(extent >= 0 && extent <= 1 << 30, operation, name, extent, "from 0 to 2^30");
  return static_cast<int>(extent);
}

bool is_among(DType dtype, std::initializer_list<DType> dtypes) { return std::ranges::count(dtypes, dtype) > 0; }

int bucket_of(int m, bool is_packed) {
  constexpr unsigned fewest_rows = 8;
  if (is_packed && m < smallest_m_bucket)
    return static_cast<int>(std::max(std::bit_ceil(static_cast<unsigned>(m)), fewest_rows));
  m = std::clamp(m, smallest_m_bucket, largest_m_bucket);
  return lang::ceildiv(m, m_bucket_width(m)) * m_bucket_width(m);
}

void check_dtypes(std::string_view operation, const GemmProblem& problem) {
  const DType a = problem.a_dtype, b = problem.b_dtype, out = problem.out_dtype;
  require(!problem.is_packed() || is_half(a), operation, "the dtype of a", a, "f16 or bf16");
  require(is_among(a, {f16, bf16, f32, e4m3, e5m2, i8}), operation, "the dtype of a", a,
          "f16, bf16, f32, e4m3, e5m2 or i8");
  require(a != f32 || problem.tf32, operation, "the dtype of a", a, "narrower, unless the option tf32 is set");
  require(problem.is_fp8() ? is_among(b, {e4m3, e5m2}) : b == a, operation, "the dtype of b", b,
          problem.is_fp8() ? "e4m3 or e5m2, like a's" : "that of a");
  const bool is_exact = a == i8 && problem.scaling == GemmScaling::none && problem.activation <= GemmActivation::relu;
  check_out_scaling(operation, problem.out_scaling, out, problem.power_of_two_scales);
  require(problem.out_scaling != OutScaling::none || is_among(out, {f16, bf16, f32, e4m3, e5m2}) ||
              (is_exact && out == i32),
          operation, "the dtype of out", out,
          "f16, bf16, f32, e4m3 or e5m2, or i32 for i8 operands without scales, gelu or silu");
  require(out != i32 || !problem.outgrows_i32(), operation, "K", problem.k,
          "at most " + std::to_string(longest_i8_sum) + " for the sums to fit an i32 out; make out f32");
  require(!problem.bias || (out == i32 ? problem.bias_dtype == i32 : is_among(problem.bias_dtype, {f16, bf16, f32})),
          operation, "the dtype of bias", problem.bias_dtype, out == i32 ? "i32, like out's" : "f16, bf16 or f32");
  require(problem.scaling != GemmScaling::block || size_of(a) == 1, operation, "the dtype of a", a,
          "e4m3, e5m2 or i8 to have block scales");
  if (!problem.normalizes) return;
  require(is_wide_float(out), operation, "with normed, the dtype of out", out, "f16, bf16 or f32");
  require(is_among(problem.norm_dtype, {out, f32}), operation, "the dtype of norm_weight", problem.norm_dtype,
          "that of out, or f32");
}

}  // namespace

std::vector<int> m_buckets() {
  std::vector<int> buckets;
  for (int m = smallest_m_bucket; m <= largest_m_bucket; m += m_bucket_width(m + 1)) buckets.push_back(m);
  return buckets;
}

std::vector<int> packed_m_buckets() {
  std::vector<int> buckets = m_buckets();
  buckets.insert(buckets.begin(), {8, 16, 32});
  return buckets;
}

GemmProblem GemmProblem::before_token_scales() const {
  GemmProblem product = *this;
  if (out_scaling != OutScaling::token) return product;
  product.out_dtype = bf16;
  product.out_scaling = OutScaling::none;
  product.power_of_two_scales = false;
  return product;
}

GemmProblem problem_of(std::string_view operation, const GemmArguments& arguments, const GemmOptions& options,
                       const Quantization& quantization) {
  const Dims &a = arguments.a.shape(), &b = arguments.b.shape();
  const bool grouped = arguments.group_sizes.has_value(), batched = a.size() == 3;
  require(a.size() == 2 || (batched && !grouped), operation, "the rank of a", a.size(),
          grouped ? "2 where there are groups" : "2, or 3 for a batch, or beside a plain b 1 or more");
  const int a_first = batched ? 1 : 0, b_first = batched || grouped ? 1 : 0;
  require(b.size() == b_first + 2, operation, "the rank of b", b.size(),
          grouped ? "3, with a matrix for each group" : "that of a");

  const bool scaled = options.scaling != GemmScaling::none, gated = arguments.up.has_value();
  const bool is_packed = quantization.format != WeightFormat::none;
  const std::string_view scaling = is_packed ? "weights that aren't packed" : "the option scaling";
  require_exactly_if(scaled, operation, "a_scale", arguments.a_scale, scaling);
  require_exactly_if(scaled, operation, "b_scale", arguments.b_scale, scaling);
  require_exactly_if(scaled && gated, operation, "up_scale", arguments.up_scale,
                     is_packed ? scaling : "both up and the option scaling");
  require_exactly_if(arguments.bias && gated, operation, "up_bias", arguments.up_bias, "both up and bias");
  require_exactly_if(arguments.normed.has_value(), operation, "norm_weight", arguments.norm_weight, "normed");

  const bool gathers = arguments.a_rows.has_value();
  if (gathers)
    require(arguments.a_rows->shape().size() == 1, operation, "the rank of a_rows", arguments.a_rows->shape().size(),
            "1");
  // Checked before its bucket hides it.
  const int m = checked_extent(operation, "M",
                               gathers ? arguments.a_rows->shape()[0] : a[a_first + (options.transpose_a ? 1 : 0)]);
  return {.a_dtype = arguments.a.dtype(),
          .b_dtype = (is_packed ? arguments.a : arguments.b).dtype(),
          .out_dtype = arguments.out.dtype(),
          .m = options.dynamic_m ? bucket_of(m, is_packed) : m,
          .n = static_cast<int>(b[b_first + (options.transpose_b ? 0 : 1)]),
          .k = static_cast<int>(a[a_first + (options.transpose_a ? 0 : 1)]),
          .dynamic_m = options.dynamic_m,
          .form = grouped ? GemmForm::grouped : (batched ? GemmForm::batched : GemmForm::plain),
          .batch = b_first == 0 ? 1 : static_cast<int>(batched ? a[0] : b[0]),
          .transpose_a = options.transpose_a,
          .transpose_b = options.transpose_b,
          .scaling = options.scaling,
          .bias = arguments.bias.has_value(),
          .bias_dtype = arguments.bias.value_or(arguments.out).dtype(),
          .activation = options.activation,
          .gated = gated,
          .residual = arguments.residual.has_value(),
          .tf32 = options.tf32,
          .fast_sums = options.fast_sums,
          .gathers = gathers,
          .scatters = arguments.out_rows.has_value(),
          .out_scaling = out_scaling_of(operation, arguments.out, arguments.out_scale),
          .power_of_two_scales = options.power_of_two_scales,
          .constant_weights = options.constant_weights,
          .batch_invariant = options.batch_invariant,
          .quantization = quantization,
          .normalizes = arguments.normed.has_value(),
          .norm_dtype = arguments.norm_weight.value_or(arguments.out).dtype()};
}

void add_weight(std::string_view operation, const GemmProblem& problem, const WeightViews& weight,
                std::vector<Argument>& arguments) {
  if (problem.is_packed()) {
    const auto matrices = problem.form == GemmForm::plain ? std::nullopt : std::optional(problem.batch);
    problem.packed_form().add_views(operation, weight.name, weight.values, matrices, arguments);
  } else {
    arguments.emplace_back(weight.values);
  }
  add_present(arguments, weight.scale, weight.bias);
}

void check_problem(std::string_view operation, const GemmProblem& problem) {
  require(problem.form <= GemmForm::grouped, operation, "form", static_cast<int>(problem.form),
          "0 (plain), 1 (batched) or 2 (grouped)");
  require(problem.scaling <= GemmScaling::block, operation, "scaling", static_cast<int>(problem.scaling),
          "0 (none), 1 (tensor), 2 (row) or 3 (block)");
  require(problem.activation <= GemmActivation::silu, operation, "activation", static_cast<int>(problem.activation),
          "0 (none), 1 (relu), 2 (gelu) or 3 (silu)");
  for (const auto& [name, extent] : {std::pair{"M", problem.m}, {"N", problem.n}, {"K", problem.k}}) {
    checked_extent(operation, name, extent);
  }
  require(problem.form == GemmForm::plain ? problem.batch == 1 : problem.batch >= 0, operation, "batch", problem.batch,
          "1 in a plain GEMM, and otherwise 0 or more");
  require(problem.form != GemmForm::grouped || problem.batch <= max_groups, operation, "the number of groups in b",
          problem.batch, "at most " + std::to_string(max_groups));
  const auto refuse_both = [&](bool are_given, std::string_view both) {
    if (are_given) throw Error(std::string(operation).append(": ").append(both).append(" can't go together."));
  };
  refuse_both(problem.gathers && problem.transpose_a, "a_rows and transpose_a");
  refuse_both((problem.gathers || problem.scatters) && problem.form == GemmForm::batched,
              "a batch and a_rows or out_rows");
  refuse_both(problem.residual && problem.out_scaling != OutScaling::none, "residual and out_scale");
  refuse_both(problem.normalizes && (problem.form != GemmForm::plain || problem.scatters || problem.any_shape),
              "normed and a batch, groups, out_rows or background");
  check_dtypes(operation, problem);
  if (problem.is_packed()) problem.packed_form();
}

}  // namespace tilejit::kernels
