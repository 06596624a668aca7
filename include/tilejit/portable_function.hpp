#pragma once
#include <memory>
#include <string_view>
#include <tilejit/jit.hpp>
#include <vector>

namespace tilejit {

/// A kernel whose parameters are fixed, but for those that are left to follow the GPU. Thread-safe and cheap to copy.
class PortableFunction {
 public:
  explicit PortableFunction(Function for_all);
  /// Checks the names and the types at once. Traces at once too, unless that has to wait for a GPU.
  PortableFunction(const Jit& jit, std::vector<NamedParameter> values);

  // The results live as long as this does.
  const Function& for_gpu(const GpuTraits& gpu) const;
  /// For the usual GPU of a target such as "sm_90a".
  const Function& for_target(std::string_view target) const;
  /// For one that it has met, else for an H100.
  const Function& for_any_gpu() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tilejit
