// A problem's tensors on a device, in each form that the operations take.
#pragma once
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/paged_decode.hpp>

#include "kernels/reference.hpp"

namespace tilejit::test {

/// Small enough for a short sequence to have several.
inline constexpr kernels::AttentionTuning small_tiles{.tile_queries = 64, .tile_keys = 32};

/// [batch, rows, heads, head size] arrays, seen with the heads before the rows. The sequences must have equally many
/// queries. If their keys differ, they get `lengths` and are padded with NaN.
Results run_batched(Device device, const Problem& problem, const kernels::AttentionTuning& tuning = {},
                    const kernels::Attention& attention = {}, const std::vector<Argument>& extra = {});

/// Rows of NaN lie before and after the sequences, and their outputs are checked to stay unwritten.
Results run_packed(Device device, const Problem& problem, const kernels::AttentionTuning& tuning = {},
                   const kernels::Attention& attention = {}, const std::vector<Argument>& extra = {});

/// The problem's scales, sinks, key ranges and block mask.
class SideArrays {
 public:
  /// The block mask has `mask_heads`.
  SideArrays(Device device, const Problem& problem, int mask_heads);

  template <class Arguments>
  Arguments added_to(Arguments arguments) const {
    std::tie(arguments.k_scale, arguments.v_scale) = std::tie(k_scale_, v_scale_);
    std::tie(arguments.sinks, arguments.key_ranges, arguments.block_mask) = std::tie(sinks_, key_ranges_, block_mask_);
    return arguments;
  }

 private:
  std::optional<Array> k_scale_, v_scale_, sinks_, key_ranges_, block_mask_;
};

/// Pages in shuffled order. Unused slots hold NaN, and unused entries of the table point at them or at no page. So do
/// the entries of pages that no query sees.
class PagedCache {
 public:
  PagedCache(Device device, const Problem& problem, int page_size, int table_width);

  /// Replaces the contents with those of a problem with the same batch, tokens and heads.
  void load(const Problem& problem) const;
  kernels::PagedDecodeArguments arguments() const { return {q_, k_, v_, table_, lengths_, out_, log_sum_exp_}; }
  /// With `query_starts`, unless each sequence has one query.
  kernels::PagedAttentionArguments paged_arguments() const;
  Results results() const { return {out_.download<float>(), log_sum_exp_.download<float>()}; }

 private:
  int page_size_, table_width_, pages_;
  bool is_packed_, values_in_keys_;
  Array q_, k_, v_, table_, lengths_, starts_, out_, log_sum_exp_;
  SideArrays side_;
};

kernels::PagedAttentionOptions paged_options(const Problem& problem, const kernels::PagedTuning& tuning = {});

/// With a table that is a page wider than the longest sequence needs.
Results run_paged(Device device, const Problem& problem, int page_size, const kernels::PagedTuning& tuning = {},
                  const kernels::PagedAttention& attention = {});

}  // namespace tilejit::test
