#include "rows/calls.hpp"

#include <algorithm>
#include <numeric>

namespace tilejit::kernels {
namespace {

int row_length(const Jit& jit, const TensorView& x) {
  require(x.shape().size() == 2, jit.name(), "the rank of x", x.shape().size(), "2: [rows, N]");
  return static_cast<int>(x.shape()[1]);
}

/// The most neighbours that one access can take from every row of this view.
int vector_of(const TensorView& view) {
  if (view.shape().size() != 2 || view.strides()[1] != 1) return 1;
  const auto start = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(view.data()) % 16);
  // A lone row counts as dense, so that it finds the code that was warmed for its length.
  const std::int64_t pitch = view.shape()[0] > 1 ? view.strides()[0] : view.shape()[1];
  return dense_vector(view.dtype(), std::gcd(start / size_of(view.dtype()), pitch));
}

bool is_dense_and_aligned(const TensorView& view) {
  return view.shape().size() == 2 && (view.shape()[0] < 2 || view.strides()[0] == view.shape()[1]) &&
         view.strides()[1] == 1 && reinterpret_cast<std::uintptr_t>(view.data()) % 16 == 0;
}

std::vector<ParameterDeclaration> parameters_of(std::initializer_list<ParameterDeclaration> flags,
                                                const ParameterDeclaration& trait) {
  std::vector<ParameterDeclaration> all{{"dtype", DType::bf16}, "N"};
  all.insert(all.end(), flags);
  all.insert(all.end(), {{"capability", &GpuTraits::capability}, trait});
  all.insert(all.end(), {{"threads", 0},
                         {"rows", 0},
                         ParameterDeclaration("cluster", 0).limited_by(ContextLimit::cluster),
                         {"vector", 0}});
  return all;
}

}  // namespace

std::vector<ParameterDeclaration> forward_parameters(std::initializer_list<ParameterDeclaration> flags) {
  std::vector<ParameterDeclaration> all = parameters_of(flags, {"shared_bytes", &GpuTraits::shared_bytes});
  all.push_back(ParameterDeclaration("storage", RowStorage::by_rule).with_names({"by_rule", "registers", "shared"}));
  return all;
}

std::vector<ParameterDeclaration> backward_parameters(std::initializer_list<ParameterDeclaration> flags) {
  std::vector<ParameterDeclaration> all =
      parameters_of(flags, ParameterDeclaration("sm_count", &GpuTraits::sm_count).limited_by(ContextLimit::sm_count));
  for (const char* tuning : {"stages", "blocks"}) all.emplace_back(tuning, 0);
  return all;
}

std::vector<Argument> present(std::initializer_list<std::optional<Argument>> arguments) {
  std::vector<Argument> all;
  all.reserve(arguments.size());
  for (const std::optional<Argument>& argument : arguments) {
    if (argument) all.push_back(*argument);
  }
  return all;
}

RowCall::RowCall(const Jit& jit, const TensorView& x, const TensorView& result, std::initializer_list<bool> flags)
    : jit_(jit),
      dtype_(x.dtype()),
      length_(row_length(jit, x)),
      gpu_(x.device().traits()),
      vector_(std::min(vector_of(x), vector_of(result))),
      flag_count_(flags.size()) {
  const bool is_usual = !problem().widens_odd_rows() || (is_dense_and_aligned(x) && is_dense_and_aligned(result));
  if (is_usual && vector_ == dense_vector(dtype_, length_)) vector_ = 0;
  std::ranges::copy(flags, flags_.begin());
}

template <class Tuning>
Function RowCall::function_for(const Tuning& tuning, bool background) const {
  const auto with_fallback = [&] {
    RowCall any = *this;
    any.length_ = any_extent;
    any.vector_ = 0;
    return jit_.with_fallback(jit_.specialize(any.parameters(Tuning{})));
  };
  // A length that is refused has to be traced now, for the error.
  const bool falls_back = background && length_ > 0 && length_ <= longest_row;
  const Function function =
      falls_back ? with_fallback().specialize(parameters(tuning)) : jit_.specialize(parameters(tuning));
  return tuning == Tuning{} ? function.tuned() : function;
}

Function RowCall::function(const RowTuning& tuning, bool background) const { return function_for(tuning, background); }

Function RowCall::function(const NormBackwardTuning& tuning, bool background) const {
  return function_for(tuning, background);
}

TuneResult RowCall::tune_forward(const std::vector<Argument>& arguments, const TuneOptions& options) const {
  std::vector<Candidate> candidates;
  for (const RowTuning& tuning : forward_candidates(problem(), vector_)) candidates.push_back(parameters(tuning));
  return tune(jit_, candidates, arguments, options);
}

TuneResult RowCall::tune_backward(const std::vector<Argument>& arguments, const TuneOptions& options) const {
  std::vector<Candidate> candidates;
  for (const NormBackwardTuning& tuning : backward_candidates(problem(), vector_))
    candidates.push_back(parameters(tuning));
  return tune(jit_, candidates, arguments, options);
}

Candidate RowCall::parameters(const RowTuning& tuning) const {
  return parameters({gpu_.capability, gpu_.shared_bytes, tuning.threads, tuning.rows, tuning.cluster,
                     tuned_or(tuning.vector, vector_), static_cast<int>(tuning.storage)});
}

Candidate RowCall::parameters(const NormBackwardTuning& tuning) const {
  return parameters({gpu_.capability, gpu_.sm_count, tuning.threads, tuning.rows, tuning.cluster,
                     tuned_or(tuning.vector, vector_), tuning.stages, tuning.blocks});
}

Candidate RowCall::parameters(std::initializer_list<int> last) const {
  Candidate all;
  all.reserve(2 + flag_count_ + last.size());
  all.emplace_back(dtype_);
  all.emplace_back(Number(length_));
  for (const bool flag : std::span(flags_).first(flag_count_)) all.emplace_back(Number(flag));
  for (const int value : last) all.emplace_back(Number(value));
  return all;
}

}  // namespace tilejit::kernels
