// What the host sides of the row operations have in common.
#pragma once
#include <array>
#include <initializer_list>

#include "operation.hpp"
#include "rows/plan.hpp"

namespace tilejit::kernels {

// A row kernel's parameters, given the flags of its optional arguments.
std::vector<ParameterDeclaration> forward_parameters(std::initializer_list<ParameterDeclaration> flags);
std::vector<ParameterDeclaration> backward_parameters(std::initializer_list<ParameterDeclaration> flags);

/// An optional argument that is as often there as not, so that a manifest warms both.
inline ParameterDeclaration either_way(const char* flag) { return {flag, {false, true}}; }

/// The process's one `Jit` of this kernel function.
template <auto function>
const Jit& jit_of(const char* name, const std::vector<ParameterDeclaration>& parameters) {
  return shared_jit([&] { return Jit(name, function, parameters); });
}

/// Those of the arguments that are there.
std::vector<Argument> present(std::initializer_list<std::optional<Argument>> arguments);

/// A row kernel's parameters are `dtype`, `N`, a flag for each optional argument, the GPU's traits, and the tuning.
class RowCall {
 public:
  /// `result` is the matrix that the call writes.
  RowCall(const Jit& jit, const TensorView& x, const TensorView& result, std::initializer_list<bool> flags);

  Function function(const RowTuning& tuning, bool background) const;
  Function function(const NormBackwardTuning& tuning, bool background) const;
  TuneResult tune_forward(const std::vector<Argument>& arguments, const TuneOptions& options) const;
  TuneResult tune_backward(const std::vector<Argument>& arguments, const TuneOptions& options) const;

 private:
  template <class Tuning>
  Function function_for(const Tuning& tuning, bool background) const;
  Candidate parameters(const RowTuning& tuning) const;
  Candidate parameters(const NormBackwardTuning& tuning) const;
  Candidate parameters(std::initializer_list<int> last) const;
  RowProblem problem() const { return {jit_.name(), dtype_, length_, gpu_}; }

  const Jit& jit_;
  DType dtype_;
  int length_;
  GpuTraits gpu_;
  int vector_;  ///< What the views allow; but 0 where the rule gives that too, as it does for dense matrices.
  std::array<bool, 4> flags_{};
  std::size_t flag_count_;
};

}  // namespace tilejit::kernels
