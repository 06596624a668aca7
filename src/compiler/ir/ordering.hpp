#pragma once

namespace tilejit::ir {

/// How an atomic on global memory orders other accesses, at device scope.
struct Ordering {
  bool acquires = false;
  bool releases = false;

  /// False if it is relaxed.
  explicit operator bool() const { return acquires || releases; }
};

}  // namespace tilejit::ir
