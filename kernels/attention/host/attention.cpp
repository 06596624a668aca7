#include <tilejit/kernels/attention.hpp>

#include "attention/host/parameters.hpp"
#include "host/checks.hpp"

namespace tilejit::kernels {
namespace {

constexpr int warpgroup_rows = 64;

AttentionSchedule schedule_for(const AttentionParameters& parameters) {
  // Packed tiles differ in ways that only the GPU knows, so its own scheduler deals them.
  if (parameters.packed) return AttentionSchedule::plain;
  return parameters.causal && parameters.window == 0 ? AttentionSchedule::paired : AttentionSchedule::persistent;
}

/// The largest tiles whose scores, weights and output fit in registers, and of which shared memory holds two stages.
AttentionTuning complete_tuning(const AttentionParameters& parameters) {
  constexpr int barrier_bytes = 1024, element_bytes = 2, fewest_keys = 32;
  const AttentionTuning& tuned = parameters.tuning;
  const int size = parameters.heads.size, room = (parameters.shared_bytes - barrier_bytes) / (size * element_bytes);
  const auto fits = [&](int queries, int keys) { return queries + 2 * (keys + keys) <= room; };
  int queries = size == 64 ? 192 : 128, keys = size == 256 ? 80 : 128;
  while (queries > warpgroup_rows && !fits(queries, fewest_keys)) queries -= warpgroup_rows;
  while (keys > fewest_keys && !fits(queries, keys)) keys -= 16;
  return {.tile_queries = tuned_or(tuned.tile_queries, queries),
          .tile_keys = tuned_or(tuned.tile_keys, keys),
          .stages = tuned_or(tuned.stages, 2),
          .schedule = tuned.schedule != AttentionSchedule::automatic ? tuned.schedule : schedule_for(parameters)};
}

}  // namespace

AttentionParameters AttentionParameters::resolved() const {
  AttentionParameters result = *this;
  result.tuning = complete_tuning(*this);
  return result;
}

void AttentionParameters::check(std::string_view operation) const {
  check_heads(operation, heads);
  require(shared_bytes >= 48 * 1024, operation, "shared_bytes", shared_bytes, "49152 or more");
  const auto [rows, columns, stages, schedule] = complete_tuning(*this);
  check_key_tiles(operation, columns, stages);
  require(window >= 0, operation, "window", window, "positive, or 0 for none");
  require(rows == 64 || rows == 128 || rows == 192, operation, "tile_queries", rows, "64, 128 or 192");
  require(schedule <= (packed ? AttentionSchedule::persistent : AttentionSchedule::paired), operation, "schedule",
          static_cast<int>(schedule), "0 (automatic), 1 (plain), 2 (persistent) or, unless packed, 3 (paired)");
}

PreparedLaunch Attention::prepare(const AttentionArguments& arguments, const AttentionOptions& options) const {
  const bool packed = arguments.packing.has_value();
  const int rank = packed ? 3 : 4;
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  const char* const form = packed ? "3 when packed: [rows, heads, head size]" : "4: [batch, heads, rows, head size]";
  require(q.size() == rank, jit().name(), "the rank of q", q.size(), form);
  require(k.size() == rank, jit().name(), "the rank of k", k.size(), form);

  const AttentionParameters usual{
      .heads = {arguments.q.dtype(), to_int(q[1]), to_int(k[1]), to_int(q[rank - 1]), options.scale},
      .causal = options.causal,
      .window = options.window,
      .packed = packed,
      .log_sum_exp = arguments.log_sum_exp.has_value(),
      .tuning = options.tuning,
      .shared_bytes = arguments.q.device().traits().shared_bytes};
  AttentionParameters own = usual;
  if (q[packed ? 0 : 2] <= AttentionParameters::few_queries)
    own.tuning.tile_queries = tuned_or(own.tuning.tile_queries, AttentionParameters::few_queries);

  std::vector<Argument> all = present(arguments.q, arguments.k, arguments.v, arguments.out, arguments.log_sum_exp);
  if (arguments.packing) all.insert(all.end(), {arguments.packing->query_starts, arguments.packing->key_starts});
  all.insert(all.end(), arguments.extra.begin(), arguments.extra.end());
  return {specialize(options.background ? with_fallback(jit(), usual) : jit(), own), std::move(all)};
}

}  // namespace tilejit::kernels
