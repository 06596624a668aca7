#pragma once
#include "gemm/groups.hpp"
#include "moe/host/parameters.hpp"

namespace tilejit::kernels {

/// A counting sort of the tokens' choices. Each block takes a stretch of them, and starts an expert's places after
/// those of the blocks before it, so the sort is stable.
struct ExpertSort {
  /// With `in_one_block`, `first_step` runs before it in that block.
  void trace(const std::function<void()>& first_step = nullptr) const;

  SortByExpertParameters parameters;
  T::Expr tokens, first_expert;
  T::Buffer experts, rows, places;
  std::optional<T::Buffer> group_sizes;
  const GroupTiles* tiles = nullptr;  ///< Written too.
  int threads = 512;
};

}  // namespace tilejit::kernels
