#pragma once
#include <atomic>
#include <optional>
#include <tilejit/jit.hpp>
#include <vector>

#include "jit/variant_table.hpp"

namespace tilejit::capi {

/// A kernel whose parameters are fixed, but for those that are left to follow the GPU. Thread-safe.
class PortableFunction {
 public:
  PortableFunction(const Jit& jit, const std::vector<ParameterValue>& values);
  /// Checks the names and the types at once. Traces at once too, unless that has to wait for a GPU.
  PortableFunction(Jit jit, std::vector<NamedParameter> values);

  // The results live as long as this does.
  const Function& for_gpu(const GpuTraits& gpu) const;
  /// For one that it has met, else for an H100.
  const Function& for_any_gpu() const;

 private:
  Jit jit_;
  std::vector<NamedParameter> values_;
  std::optional<Function> for_all_;
  mutable detail::VariantTable<GpuTraits, Function> by_gpu_;
  mutable std::atomic<const Function*> met_;
};

}  // namespace tilejit::capi
