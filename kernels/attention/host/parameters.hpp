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
               key_ranges, block_mask);
TILEJIT_FIELDS(AttentionTuning, tile_queries, tile_keys, stages, schedule);
TILEJIT_FIELDS(AttentionOptions, causal, window, scale, tuning, background, chunk, soft_cap, mask_block);

constexpr std::array<std::string_view, 4> names_of(AttentionSchedule /*any*/) {
  return {"automatic", "plain", "persistent", "paired"};
}

struct AttentionParameters {
  using Operation = Attention;
  static constexpr KernelInterface interface { Attention::name, 2 };
  /// A call with no more queries takes tiles of this height.
  static constexpr int few_queries = 64;

  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.visibility.causal, "causal", false);
    parameter(self.visibility.window, "window", 0);
    parameter(self.packed, "packed", false);
    parameter(self.log_sum_exp, "log_sum_exp", false);
    parameter(self.tuning.tile_queries, "tile_queries", EachOf{0, few_queries});
    parameter(self.tuning.tile_keys, "tile_keys", 0);
    parameter(self.tuning.stages, "stages", 0);
    parameter(self.tuning.schedule, "schedule", AttentionSchedule::automatic);
    parameter(self.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
    Heads::list_rest(self.heads, parameter);
    Visibility::list_rest(self.visibility, parameter);
    parameter(self.lengths, "lengths", false);
  }

  void check(std::string_view operation) const;
  TileShape tile() const;
  AttentionSchedule schedule() const;

  Heads heads;
  Visibility visibility;
  bool packed;
  bool lengths;
  bool log_sum_exp;
  AttentionTuning tuning;
  int shared_bytes;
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
  }
  void check(std::string_view operation) const;

  /// One for sequences with few queries and, if packed, one for the rest.
  std::vector<Track> tracks() const;
  int most_pages() const { return most_keys / page_size; }

  Heads heads;
  Visibility visibility = {};
  int page_size;
  bool packed = false;
  bool batch_invariant = false;
  PagedTuning tuning;
  int shared_bytes;
};

struct PagedAttentionParameters : PagedParameters {
  using Operation = PagedAttention;
  static constexpr KernelInterface interface { PagedAttention::name, 1 };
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
  static constexpr KernelInterface interface { PlanAttention::name, 1 };
};

struct PagedDecodeParameters {
  using Operation = PagedDecode;
  static constexpr KernelInterface interface { PagedDecode::name, 2 };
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
