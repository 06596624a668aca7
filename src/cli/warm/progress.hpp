#pragma once
#include <chrono>
#include <map>
#include <span>
#include <string>

#include "cli/manifest/manifest.hpp"
#include "cli/warm/workers.hpp"

namespace tilejit::cli {

/// Follows a run on standard error: one line that changes on a terminal, else a line for each compile or failure.
class Progress {
 public:
  Progress(std::span<const Entry> entries, bool quiet);

  /// One of `total` kernels is done. The outcome's value says whether it was compiled.
  void add(std::size_t entry, const Outcome& outcome, std::size_t total);
  /// One that was added with a `value` has turned out to have failed.
  void revoke(std::size_t entry, int value, std::string failure);

  /// Lists the failures in the manifest's order, and prints the totals to standard output.
  void finish(bool only_checked) const;
  int compiled() const { return compiled_; }
  bool succeeded() const { return failures_.empty(); }

 private:
  std::span<const Entry> entries_;
  bool quiet_;
  bool terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int done_ = 0;
  int compiled_ = 0;
  std::multimap<std::size_t, std::string> failures_;
};

}  // namespace tilejit::cli
