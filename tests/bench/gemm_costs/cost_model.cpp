// The GEMM's cost model for model.py, with constants of the caller's choice.
#include "gemm/host/cost_model.hpp"

#include <span>

#include "gemm/host/candidates.hpp"

namespace {

using namespace tilejit;
using namespace tilejit::kernels;

/// A row of the timings, without the time.
struct TimedCase {
  int capability, sm_count, shared_bytes;
  int m, n, k, element_bytes, transpose_a, transpose_b, fast_sums, gated;
  int block_scales, packed_bits, groups, constant_weights;
  GemmTuning tuning;

  GpuTraits gpu() const { return {capability, sm_count, shared_bytes}; }
  GemmProblem problem() const {
    const DType dtype = element_bytes == 1 ? DType::e4m3 : (element_bytes == 2 ? DType::bf16 : DType::f32);
    return {.a_dtype = dtype,
            .b_dtype = dtype,
            .out_dtype = DType::bf16,
            .m = m,
            .n = n,
            .k = k,
            .form = groups != 0 ? GemmForm::grouped : GemmForm::plain,
            .batch = std::max(groups, 1),
            .transpose_a = transpose_a != 0,
            .transpose_b = transpose_b != 0,
            .scaling = block_scales != 0 ? GemmScaling::block : GemmScaling::none,
            .activation = gated != 0 ? GemmActivation::silu : GemmActivation::none,
            .gated = gated != 0,
            .tf32 = true,
            .fast_sums = fast_sums != 0,
            .constant_weights = constant_weights != 0,
            .quantization =
                packed_bits != 0 ? Quantization{WeightFormat::pack_quantized, packed_bits, 128, true} : Quantization{}};
  }
};

}  // namespace

/// `costs` are two: for plain weights, and for packed ones.
extern "C" void predict_gemms(const TimedCase* cases, int count, const FittedCosts* costs, double* microseconds) {
  for (const TimedCase& one : std::span(cases, static_cast<std::size_t>(count))) {
    const GemmProblem problem = one.problem();
    *microseconds++ = predicted_microseconds({one.tuning, problem, one.gpu()}, costs[problem.is_packed()]);
  }
}

/// The model's best tunings, its choice first. Returns their number.
extern "C" int best_gemm_tunings(const TimedCase* one, const FittedCosts* costs, GemmTuning* tunings, int most) {
  const GemmProblem problem = one->problem();
  const std::vector<GemmTuning> best = ranked_tunings("gemm", problem, one->gpu(), {}, costs[problem.is_packed()]);
  const int count = std::min(most, static_cast<int>(best.size()));
  std::copy_n(best.begin(), count, tunings);
  return count;
}
