#pragma once
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "runtime/artifact/variant.hpp"
#include "runtime/launch/call.hpp"

namespace tilejit::detail {

/// Appends a one-line manifest for each cubin that is used. Threads and processes may share the file. Trouble in
/// writing is a warning, never an error.
class Recorder {
 public:
  /// Throws if `path` is a file that holds something other than manifests.
  explicit Recorder(const std::string& path);

  void add(const Call& call, std::span<const ViewClass> variant, std::string_view target) const;

 private:
  std::string path_;
  mutable std::mutex mutex_;
  mutable std::set<cache::Digest> written_;
  mutable bool warned_ = false;
};

}  // namespace tilejit::detail
