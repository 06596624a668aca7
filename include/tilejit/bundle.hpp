// Bundles, which `tilejit warm --bundle` makes.
#pragma once
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>
#include <vector>

namespace tilejit {

namespace detail {
class OpenBundle;
}  // namespace detail

/// One cubin.
struct BundleEntry {
  std::string kernel;
  std::vector<NamedParameter> parameters;  ///< All of them, in order; the names are empty if the kernel gave none.
  std::string target;
  std::string variant;    ///< As a manifest spells it.
  int nvrtc_version = 0;  ///< Of its compiler: 12080 for 12.8.
};

/// Compiled kernels and their tuning results, read whole from one file. Thread-safe and cheap to copy.
class Bundle {
 public:
  /// Opens it in a sealed runtime of its own. Throws, naming the file, if it is missing or damaged.
  explicit Bundle(const std::string& path);
  /// The one that `runtime` uses. Throws if it has none.
  explicit Bundle(const Runtime& runtime = Runtime::global());

  std::vector<BundleEntry> entries() const;
  /// The text that it was made from.
  const std::string& manifest() const;

  /// A `Jit` that needs no C++ source, and launches only the code that is here, on a GPU.
  Jit kernel(std::string_view name) const;

  /// Loads all the code that runs on this GPU and fits its shared memory, and returns the number of such entries.
  /// Throws if none of them runs there, or if some don't fit and none is for the GPU's own target. Gives 0 for a CPU
  /// device.
  std::size_t preload(Device device) const;

  Runtime runtime() const { return runtime_; }

 private:
  Runtime runtime_;
  std::shared_ptr<detail::OpenBundle> open_;
};

}  // namespace tilejit
