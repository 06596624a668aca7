// A problem's tensors on a device, in each form that the operations take.
#pragma once
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/paged_decode.hpp>

#include "kernels/reference.hpp"

namespace tilejit::test {

/// Small enough for a short sequence to have several.
inline constexpr kernels::AttentionTuning small_tiles{.tile_queries = 64, .tile_keys = 32};

/// [batch, rows, heads, head size] arrays, seen with the heads before the rows. The sequences must be equally long.
Results run_batched(Device device, const Problem& problem, const kernels::AttentionTuning& tuning = {},
                    const kernels::Attention& attention = {}, const std::vector<Argument>& extra = {});

/// Rows of NaN lie before and after the sequences, and their outputs are checked to stay unwritten.
Results run_packed(Device device, const Problem& problem, const kernels::AttentionTuning& tuning = {},
                   const kernels::Attention& attention = {}, const std::vector<Argument>& extra = {});

/// Pages in shuffled order. Unused slots hold NaN, and unused entries of the table point at them or at no page.
class PagedCache {
 public:
  PagedCache(Device device, const Problem& problem, int page_size, int table_width);

  /// Replaces the contents with those of a problem with the same batch and heads.
  void load(const Problem& problem) const;
  kernels::PagedDecodeArguments arguments() const { return {q_, k_, v_, table_, lengths_, out_, log_sum_exp_}; }
  Results results() const { return {out_.download<float>(), log_sum_exp_.download<float>()}; }

 private:
  int page_size_, table_width_, pages_;
  Array q_, k_, v_, table_, lengths_, out_, log_sum_exp_;
};

}  // namespace tilejit::test
