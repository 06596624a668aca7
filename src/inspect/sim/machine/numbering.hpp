#pragma once
#include <fmt/format.h>

#include <string>

#include "base/math.hpp"
#include "inspect/sim/machine/access.hpp"

namespace tilejit::sim {

/// The threads of a cluster are numbered through. Each block starts on a whole warpgroup, so there may be gaps.
struct Numbering {
  Numbering(int first, int cluster, int block_threads)
      : first_block(first),
        blocks(cluster),
        stride(cluster == 1 ? block_threads : round_up(block_threads, warpgroup_size)) {}

  int size() const { return blocks * stride; }

  /// The thread's number within its block.
  int in_block(int thread) const { return thread % stride; }

  /// "block 3's ", or nothing where there is only one.
  std::string owner(int thread) const {
    return blocks == 1 ? "" : fmt::format("block {}'s ", first_block + thread / stride);
  }

  int first_block;
  int blocks;
  int stride;
};

}  // namespace tilejit::sim
