#pragma once
#include <array>
#include <tilejit/kernels/attention.hpp>
#include <tilejit/kernels/paged_decode.hpp>
#include <tilejit/parameter_struct.hpp>

#include "attention/host/heads.hpp"
#include "host/fields.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(AttentionArguments::Packing, query_starts, key_starts);
TILEJIT_FIELDS(AttentionArguments, q, k, v, out, log_sum_exp, packing, extra);
TILEJIT_FIELDS(AttentionTuning, tile_queries, tile_keys, stages, schedule);
TILEJIT_FIELDS(AttentionOptions, causal, window, scale, tuning, background);

constexpr std::array<std::string_view, 4> names_of(AttentionSchedule /*any*/) {
  return {"automatic", "plain", "persistent", "paired"};
}

struct AttentionParameters {
  using Operation = Attention;
  static constexpr KernelInterface interface {
    Attention::name, 1
  };
  /// A call with no more queries takes tiles of this height.
  static constexpr int few_queries = 64;

  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.causal, "causal", false);
    parameter(self.window, "window", 0);
    parameter(self.packed, "packed", false);
    parameter(self.log_sum_exp, "log_sum_exp", false);
    parameter(self.tuning.tile_queries, "tile_queries", EachOf{0, few_queries});
    parameter(self.tuning.tile_keys, "tile_keys", 0);
    parameter(self.tuning.stages, "stages", 0);
    parameter(self.tuning.schedule, "schedule", AttentionSchedule::automatic);
    parameter(self.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
  }

  void check(std::string_view operation) const;
  /// With no choice left open.
  AttentionParameters resolved() const;

  Heads heads;
  bool causal;
  int window;
  bool packed;
  bool log_sum_exp;
  AttentionTuning tuning;
  int shared_bytes;
};

TILEJIT_FIELDS(PagedDecodeArguments, q, k, v, block_table, lengths, out, log_sum_exp, extra);
TILEJIT_FIELDS(PagedDecodeTuning, tile_keys, stages, blocks);
TILEJIT_FIELDS(PagedDecodeOptions, scale, tuning);

struct PagedDecodeParameters {
  using Operation = PagedDecode;
  static constexpr KernelInterface interface {
    PagedDecode::name, 1
  };

  static void list(auto& self, auto&& parameter) {
    Heads::list(self.heads, parameter);
    parameter(self.page_size, "page_size");
    parameter(self.log_sum_exp, "log_sum_exp", false);
    parameter(self.tuning.tile_keys, "tile_keys", 0);
    parameter(self.tuning.stages, "stages", 0);
    parameter(self.tuning.blocks, "blocks", 0);
  }

  void check(std::string_view operation) const;
  /// With no choice left open but `blocks`, which may follow the device at launch.
  PagedDecodeParameters resolved() const;

  Heads heads;
  int page_size;
  bool log_sum_exp;
  PagedDecodeTuning tuning;
};

}  // namespace tilejit::kernels
