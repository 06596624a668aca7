// Compiling ahead, for `tilejit warm`. Nothing here needs a GPU or a driver.
#pragma once
#include <mutex>
#include <optional>
#include <string>
#include <tilejit/function.hpp>
#include <vector>

#include "runtime/cache/bundle.hpp"
#include "runtime/cache/inventory.hpp"
#include "runtime/launch/once.hpp"

namespace tilejit::detail {

/// One cubin.
struct Request {
  Function function;
  std::string target;
  std::string variant;            ///< As `parse_variant` reads it; empty for dense, aligned, distinct tensors.
  std::optional<int> capability;  ///< Of a GPU that must have room for it.
};

/// Serves requests from many threads. A request also stands for the winners that have been tuned for its function and
/// target, on any GPU. The functions' runtime must have no bundle and not be sealed.
class Warmer {
 public:
  Warmer() = default;
  /// Takes the winners of the bundle that is being replaced, where the cache has none for the same call.
  explicit Warmer(std::optional<cache::Bundle> replaced) : replaced_(std::move(replaced)) {}

  /// Those of the cache folder, which the first call reads. One that is unreadable is an error if it `needs_all`.
  const std::vector<cache::KeyedWinner>& cached_winners(const std::string& folder, bool needs_all);

  /// Puts this NVRTC's code in the disk cache, and says whether any was missing. Throws if it can't be compiled or
  /// doesn't fit its GPU, or if there is a cache and it doesn't keep the code.
  bool warm(const Request& request);

  /// Throws, saying what is wrong, unless the disk cache has code that a launch would use. Compiles and writes nothing.
  void check(const Request& request);
  /// The same for a bundle.
  static void check(const Request& request, const cache::Bundle& bundle);

  /// Publishes, as one file, everything that `warm` has succeeded on. `manifest` is stored as it is. Warns of the
  /// replaced bundle's winners that it no longer has.
  void write_bundle(const std::string& path, std::string manifest) const;

 private:
  struct Job;
  std::vector<cache::Winner> winners_for(const Job& job);
  std::vector<Job> jobs_of(const Request& request);

  std::optional<cache::Bundle> replaced_;
  Once<std::vector<cache::KeyedWinner>> winners_;
  mutable std::mutex mutex_;
  cache::BundleBuilder bundle_;
};

}  // namespace tilejit::detail
