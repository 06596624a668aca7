#pragma once
#include <optional>
#include <vector>

#include "runtime/artifact/artifact.hpp"
#include "runtime/driver/gpu.hpp"
#include "runtime/driver/tensor_maps.hpp"

namespace tilejit::cuda {

/// An artifact's code on one GPU. Copies share it, and it outlives them all, since a captured graph may still hold it.
///
/// Loading works during a graph capture. The driver makes it wait for all running kernels, and holds up launches
/// meanwhile.
class Executable {
 public:
  Executable(const Gpu& gpu, const Artifact& artifact);

  /// Needs the `ContextScope` that checked the stream, and a call of the artifact's variant. Allocates nothing.
  void launch(const BoundCall& call, const CheckedStream& stream) const;

  /// Whether the stream's context has room for the kernels' clusters.
  bool fits(const CheckedStream& stream) const;

  /// Waits for the GPU. Call it on one copy, after which none may be launched.
  void unload() const;

 private:
  /// Where a kernel parameter lies: so many bytes into a call's arguments, its values or its tensor maps.
  struct Place {
    enum Source : std::uint8_t { arguments, values, maps } source;
    std::uint32_t offset;
  };

  struct Kernel {
    KernelPlan plan;
    TensorMapEncoder maps;
    std::vector<Place> parameters;
    std::optional<int> fixed_blocks;  ///< Of a grid that no argument changes.
    int resident_blocks = 0;          ///< On the whole GPU, if it is persistent, cooperative or has clusters.
    CUkern_st* handle = nullptr;
    CUfunc_st* function = nullptr;  ///< `handle` in the context that loaded it.
  };

  static Place place_of(const KernelParameter& parameter);
  Kernel load(const Artifact& artifact, const KernelPlan& plan) const;
  int resident_blocks(const Kernel& kernel, const CheckedStream& stream) const;
  /// False if the grid is empty.
  bool launch(const Kernel& kernel, const BoundCall& call, const CheckedStream& stream, bool in_own_context,
              bool may_start_early) const;

  const Gpu* gpu_;
  CUlib_st* library_ = nullptr;
  unsigned long long context_id_ = 0;  ///< Unlike a context's address, never reused after a reset.
  std::vector<Kernel> kernels_;
};

}  // namespace tilejit::cuda
