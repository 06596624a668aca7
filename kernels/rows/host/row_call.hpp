// What the host sides of the row operations have in common.
#pragma once
#include "host/checks.hpp"
#include "host/merged_rows.hpp"
#include "rows/host/parameters.hpp"

namespace tilejit::kernels {

/// The widest access that the views allow; but 0 where the rule gives that too, as it does for dense matrices.
int vector_for(const RowProblem& problem, const TensorView& x, const TensorView& result);

/// Gives a call's arguments as its kernel takes them. Those of a call on a matrix are left for the launch to check.
class RowViews {
 public:
  RowViews(std::string_view operation, const TensorView& x);

  TensorView matrix(std::string_view name, const TensorView& view) const {
    return rows_ ? rows_->matrix(name, view) : view;
  }
  /// A norm's x, which keeps its dimensions if they can't be merged.
  TensorView input(const TensorView& x) const {
    return rows_ ? x.merged(static_cast<int>(x.shape().size()) - 1).value_or(x) : x;
  }
  std::optional<TensorView> vector(std::string_view name, const std::optional<TensorView>& view) const {
    return rows_ && view ? rows_->vector(name, *view) : view;
  }
  std::optional<TensorView> scales(const std::optional<TensorView>& view, OutScaling scaling) const {
    return rows_ && view ? rows_->scales(*view, scaling) : view;
  }

 private:
  std::optional<MergedRows> rows_;
};

template <class Parameters>
class RowCall {
 public:
  using Tuning = typename Parameters::Tuning;

  /// `arguments` begin with x. `result` is the matrix that the call writes, and `weights` are a norm's vectors.
  RowCall(decltype(Parameters::has) has, const TensorView& result, std::vector<Argument> arguments,
          std::initializer_list<std::optional<TensorView>> weights = {})
      : arguments_(std::move(arguments)) {
    const auto& x = std::get<TensorView>(arguments_.front());
    const int row_dims = static_cast<int>(x.shape().size()) - 1;
    by_rule_ = {x.dtype(), to_int(x.shape()[row_dims]), has, x.device().traits(), {}, x.dtype(), row_dims};
    for (const std::optional<TensorView>& weight : weights) {
      if (weight && weight->dtype() == DType::f32) by_rule_.weight_dtype = DType::f32;
    }
    by_rule_.tuning.vector = vector_for(by_rule_.problem(), x, result);
  }

  PreparedLaunch prepare(const Jit& jit, const Tuning& tuning, bool background) && {
    // A length that is refused has to be traced now, for the error.
    const bool falls_back = background && by_rule_.length > 0 && by_rule_.length <= longest_row;
    const Parameters any{by_rule_.dtype,        any_extent,       by_rule_.has, by_rule_.gpu, {},
                         by_rule_.weight_dtype, by_rule_.row_dims};
    const Function function = specialize(falls_back ? with_fallback(jit, any) : jit, with(tuning));
    return {tuning == Tuning{} ? function.tuned() : function, std::move(arguments_)};
  }

  TuneResult tune(const Jit& jit, const TuneOptions& options) const {
    std::vector<Candidate> candidates;
    for (const Tuning& tuning : tunings()) candidates.push_back(candidate_of(with(tuning)));
    return tilejit::tune(jit, candidates, arguments_, options);
  }

 private:
  Parameters with(const Tuning& tuning) const {
    Parameters result = by_rule_;
    result.tuning = tuning;
    result.tuning.vector = tuned_or(tuning.vector, by_rule_.tuning.vector);
    return result;
  }

  std::vector<Tuning> tunings() const {
    if constexpr (Parameters::is_backward) {
      return backward_candidates(by_rule_.problem(), by_rule_.tuning.vector);
    } else {
      return forward_candidates(by_rule_.problem(), by_rule_.tuning.vector);
    }
  }

  Parameters by_rule_{};
  std::vector<Argument> arguments_;
};

}  // namespace tilejit::kernels
