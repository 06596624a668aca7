// Which of the writes that other blocks of a kernel made a block may rely on.
#pragma once
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "inspect/sim/value.hpp"

namespace tilejit::sim {

/// For each block, how many of its releases are known of.
using Releases = std::vector<int>;

void merge(Releases& known, const Releases& more);

/// Counts one more of the block's own, and gives its number, from 1.
int count_release(Releases& known, int block);

/// Elements and flags are named by their addresses.
class HandOvers {
 public:
  static constexpr int unpublished = std::numeric_limits<int>::max();

  /// An ordinary write, which the block's release of this number publishes.
  void note_write(const std::byte* element, int block, int release) { writes_[element] = {block, release}; }

  /// The other block that last wrote the element, unless that is known to have been published.
  std::optional<int> hidden_writer(const std::byte* element, int block, const Releases& known) const;

  /// What the releases on a flag have published so far.
  Releases& at_flag(const std::byte* flag) { return flags_[flag]; }

 private:
  struct Write {
    int block;
    int release;
  };

  std::unordered_map<const std::byte*, Write> writes_;
  std::unordered_map<const std::byte*, Releases> flags_;
};

/// Throws unless `flag` is at least `value`, or `exactly` that. Blocks run in order, so all that may be waited for have
/// ended.
void require_flag_reached(std::string_view name, DType dtype, Value flag, Value value, bool exactly,
                          const Origins& origins);

}  // namespace tilejit::sim
