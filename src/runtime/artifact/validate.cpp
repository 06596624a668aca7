#include "runtime/artifact/validate.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/math.hpp"

namespace tilejit {
namespace {

void require(bool holds, std::string_view what) {
  if (!holds) fail("{} is out of range", what);
}

bool is_below(std::int64_t index, int count) { return index >= 0 && index < count; }

class Validator {
 public:
  explicit Validator(const Signature& signature)
      : arguments_(signature.parameters),
        value_count_(count_of(signature.dynamics) + count_of(signature.parameters) + 1) {
    arguments_.insert(arguments_.end(), signature.workspaces.begin(), signature.workspaces.end());
    require(arguments_.size() <= max_parameters && signature.dynamics.size() <= max_dynamics, "a signature's length");
    for (const ParameterSpec& spec : arguments_) {
      require(is_known(spec.dtype) && spec.shape.size() <= max_rank && spec.alignment >= 0, "an argument");
      for (const Formula& extent : spec.shape) check(extent);
    }
    for (const auto& [extent, cluster] : signature.clustered) {
      check(extent);
      require(cluster > 0, "a cluster");
    }
  }

  void check(const KernelPlan& plan) const {
    require(plan.threads > 0 && plan.shared_bytes >= 0 && plan.cluster > 0, "a block's size");
    require(plan.parameters.size() <= max_kernel_parameters && plan.tensor_maps.size() <= max_tensor_maps,
            "a kernel's number of parameters");
    for (const Formula& extent : plan.grid) check(extent);
    for (const auto& [argument, element_bytes, box, swizzle_bytes] : plan.tensor_maps) {
      require(rank_of(argument) == count_of(box) && element_bytes == size_of(storage_type(arguments_[argument].dtype)),
              "a tensor map");
    }
    for (const KernelParameter& parameter : plan.parameters) require(exists(parameter, plan), "a kernel parameter");
  }

 private:
  /// Evaluating it checks the rest.
  void check(const Formula& formula) const {
    for (const auto& [code, operand] : formula.steps) {
      require(code <= Formula::Code::select && (code != Formula::Code::value || is_below(operand, value_count_)),
              "a formula's step");
    }
  }

  /// -1 unless that argument is a tensor.
  int rank_of(int index) const {
    const bool is_tensor = is_below(index, count_of(arguments_)) && !arguments_[index].is_scalar;
    return is_tensor ? count_of(arguments_[index].shape) : -1;
  }

  bool exists(const KernelParameter& parameter, const KernelPlan& plan) const {
    using Kind = KernelParameter::Kind;
    const auto [kind, index, dim] = parameter;
    switch (kind) {
      case Kind::pointer:
      case Kind::scalar: return is_below(index, count_of(arguments_));
      case Kind::stride:
      case Kind::extent: return is_below(dim, rank_of(index));
      case Kind::value: return is_below(index, value_count_);
      case Kind::tensor_map: return is_below(index, count_of(plan.tensor_maps));
    }
    return false;
  }

  std::vector<ParameterSpec> arguments_;
  int value_count_;
};

}  // namespace

void validate(const Artifact& artifact) {
  const Validator validator(artifact.signature);
  for (const KernelPlan& plan : artifact.kernels) validator.check(plan);
}

}  // namespace tilejit
