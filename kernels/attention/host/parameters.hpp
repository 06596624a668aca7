#pragma once
#include <array>
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/paged_decode.hpp>
#include <tilejit/parameter_struct.hpp>

#include "attention/host/plan_layout.hpp"
#include "host/fields.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(AttentionArguments::Packing, query_starts, key_starts);
TILEJIT_FIELDS(AttentionArguments, q, k, v, out, log_sum_exp, packing, extra, lengths, k_scale, v_scale, sinks,
               key_ranges, block_mask, mask);
TILEJIT_FIELDS(AttentionTuning, tile_queries, tile_keys, stages, schedule);
TILEJIT_FIELDS(AttentionOptions, causal, window, scale, tuning, background, chunk, soft_cap, mask_block);

constexpr std::array<std::string_view, 4> names_of(AttentionSchedule /*any*/) {
  return {"automatic", "plain", "persistent", "paired"};
}

/// What the forward and the backward pass both take.
struct ContiguousParameters {
  // In two parts, as those of `Heads` are.
  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.visibility.causal, "causal", false);
    parameter(self.visibility.window, "window", 0);
    parameter(self.packed, "packed", false);
  }
  static void list_rest(auto& self, auto&& parameter) {
    parameter(self.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
    Heads::list_rest(self.heads, parameter);
    Visibility::list_rest(self.visibility, parameter);
    parameter(self.lengths, "lengths", false);
    parameter(self.mask_heads, "mask_heads", 0);
  }
  void check_shared(std::string_view operation) const;

  /// Whether a tile of keys may have some that no query of their sequence sees, a mask apart.
  bool may_hide_keys() const { return packed || lengths || visibility.key_ranges || visibility.is_local(); }

  Heads heads;
  Visibility visibility;
  bool packed;
  bool lengths;
  int mask_heads = 0;  ///< Of a mask of elements, or 0 without one.
  int shared_bytes;
};

struct AttentionParameters : ContiguousParameters {
  using Operation = Attention;
  static constexpr KernelInterface interface {
    Attention::name, 2
  };
  /// A call with no more queries takes tiles of this height.
  static constexpr int few_queries = 64;

  static void list(auto& self, auto&& parameter) {
    ContiguousParameters::list(self, parameter);
    parameter(self.log_sum_exp, "log_sum_exp", false);
    parameter(self.tuning.tile_queries, "tile_queries", EachOf{0, few_queries});
    parameter(self.tuning.tile_keys, "tile_keys", 0);
    parameter(self.tuning.stages, "stages", 0);
    parameter(self.tuning.schedule, "schedule", AttentionSchedule::automatic);
    list_rest(self, parameter);
  }
  void check(std::string_view operation) const;

  TileShape tile() const;
  AttentionSchedule schedule() const;

  bool log_sum_exp;
  AttentionTuning tuning;
};

TILEJIT_FIELDS(AttentionBackwardArguments, forward, out_gradient, q_gradient, k_gradient, v_gradient,
               log_sum_exp_gradient, sink_gradient);
TILEJIT_FIELDS(AttentionBackwardOptions, forward, deterministic);

/// A block of the backward pass owns so many rows, of keys or of queries, and meets so many of the others at a time.
struct BackwardTile {
  /// A head size, padded for the tensor cores.
  static int width(int head_size) {
    return head_size <= 128 ? lang::ceildiv(head_size, 32) * 32 : lang::ceildiv(head_size, 64) * 64;
  }
  /// Whether each warp has whole rows, so that P and dS stay in its registers.
  bool splits_rows() const { return threads == 2 * rows; }

  int rows, columns, threads;
  int stages = 2;
};

struct AttentionBackwardParameters : ContiguousParameters {
  using Operation = AttentionBackward;
  static constexpr KernelInterface interface {
    AttentionBackward::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    ContiguousParameters::list(self, parameter);
    list_rest(self, parameter);
    parameter(self.deterministic, "deterministic", false);
    parameter(self.log_sum_exp_gradient, "log_sum_exp_gradient", false);
    parameter(self.sink_gradient, "sink_gradient", false);
  }
  void check(std::string_view operation) const;

  /// Whether the blocks that own keys also add up dQ. Wide heads leave no registers for that.
  bool adds_q_gradient() const { return !deterministic && heads.size <= 128; }
  BackwardTile tile_of_keys() const;
  BackwardTile tile_of_queries() const;
  BackwardTile fitted(BackwardTile tile) const;

  bool deterministic, log_sum_exp_gradient, sink_gradient;
};

TILEJIT_FIELDS(PagedTuning, tile_keys, stages, blocks);
TILEJIT_FIELDS(PagedAttentionArguments, q, k, v, block_table, lengths, out, log_sum_exp, query_starts, k_scale, v_scale,
               sinks, key_ranges, block_mask, plan, extra);
TILEJIT_FIELDS(PagedAttentionOptions, causal, window, chunk, scale, soft_cap, mask_block, batch_invariant, tuning);
TILEJIT_FIELDS(PlanAttentionArguments, q, k, v, block_table, lengths, query_starts, plan);
TILEJIT_FIELDS(PagedDecodeArguments, q, k, v, block_table, lengths, out, log_sum_exp, extra);
TILEJIT_FIELDS(PagedDecodeOptions, scale, tuning);

void list_paged_tuning(auto& self, auto&& parameter) {
  parameter(self.tuning.tile_keys, "tile_keys", 0);
  parameter(self.tuning.stages, "stages", 0);
  parameter(self.tuning.blocks, "blocks", 0);
  parameter(self.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
}

/// What the planner and the attention both take, so that a manifest can say the same for each.
struct PagedParameters {
  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.page_size, "page_size");
    parameter(self.packed, "packed", false);
    Heads::list_rest(self.heads, parameter);
    parameter(self.heads.values_in_keys, "values_in_keys", false);
    parameter(self.visibility.causal, "causal", true);
    parameter(self.visibility.window, "window", 0);
    Visibility::list_rest(self.visibility, parameter);
    parameter(self.batch_invariant, "batch_invariant", false);
    list_paged_tuning(self, parameter);
    parameter(self.capability, "capability", &GpuTraits::capability);
  }
  void check(std::string_view operation) const;

  /// One for sequences with few queries and, if packed, one for the rest.
  std::vector<Track> tracks() const;
  /// Whether the tile is that of an MLA cache on Hopper, which is scheduled by hand. Setting `stages` asks for the
  /// loop.
  bool suits_roles(const TileShape& tile) const;
  int most_pages() const { return most_keys / page_size; }

  Heads heads;
  Visibility visibility = {};
  int page_size;
  bool packed = false;
  bool batch_invariant = false;
  PagedTuning tuning;
  int shared_bytes;
  int capability = 0;
};

struct PagedAttentionParameters : PagedParameters {
  using Operation = PagedAttention;
  static constexpr KernelInterface interface {
    PagedAttention::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    PagedParameters::list(self, parameter);
    parameter(self.log_sum_exp, "log_sum_exp", false);
    parameter(self.plan, "plan", false);
  }

  bool log_sum_exp = false;
  bool plan = false;
};

struct PlanAttentionParameters : PagedParameters {
  using Operation = PlanAttention;
  static constexpr KernelInterface interface {
    PlanAttention::name, 1
  };
};

struct PagedDecodeParameters {
  using Operation = PagedDecode;
  static constexpr KernelInterface interface {
    PagedDecode::name, 2
  };
  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.page_size, "page_size");
    parameter(self.log_sum_exp, "log_sum_exp", false);
    list_paged_tuning(self, parameter);
  }
  void check(std::string_view operation) const { general().check(operation); }
  PagedAttentionParameters general() const;

  Heads heads;
  int page_size;
  bool log_sum_exp;
  PagedTuning tuning;
  int shared_bytes;
};

}  // namespace tilejit::kernels
