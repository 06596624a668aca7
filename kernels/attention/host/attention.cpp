#include <numeric>

#include "attention/host/parameters.hpp"
#include "attention/host/side_arguments.hpp"

namespace tilejit::kernels {

TileShape AttentionParameters::tile() const {
  TileShape wanted = tallest_tile(heads);
  // A tile lies within one element of a block mask.
  if (visibility.mask_block > 0) wanted.rows = std::gcd(std::min(wanted.rows, 128), visibility.mask_block);
  TileShape tile = wanted.shrunk(heads, shared_bytes);
  if (visibility.mask_block > 0) tile.columns = tile.even_columns(visibility);
  const bool is_free = tuning.tile_queries == 0 || tile.is_flat();
  return {is_free ? tile.rows : tuning.tile_queries, tuned_or(tuning.tile_keys, tile.columns),
          tuned_or(tuning.stages, tile.stages)};
}

AttentionSchedule AttentionParameters::schedule() const {
  if (tuning.schedule != AttentionSchedule::automatic) return tuning.schedule;
  // These tiles differ in ways that only the GPU knows, so its own scheduler deals them.
  if (packed || lengths || visibility.key_ranges || visibility.mask_block > 0) return AttentionSchedule::plain;
  return visibility.causal && !visibility.is_local() ? AttentionSchedule::paired : AttentionSchedule::persistent;
}

void AttentionParameters::check(std::string_view operation) const {
  heads.check(operation);
  visibility.check(operation);
  check_shared_bytes(operation, shared_bytes);
  tile().check(operation, visibility);
  const int rows = tuned_or(tuning.tile_queries, few_queries);
  require(rows == 64 || rows == 128 || rows == 192, operation, "tile_queries", rows, "64, 128 or 192");
  require(rows == 64 || tallest_tile(heads).rows > 64, operation, "tile_queries", rows, "64 for values wider than 256");
  require(visibility.mask_block % rows == 0, operation, "tile_queries", rows, "a divisor of mask_block");
  require(schedule() <= (packed ? AttentionSchedule::persistent : AttentionSchedule::paired), operation, "schedule",
          static_cast<int>(schedule()), "0 (automatic), 1 (plain), 2 (persistent) or, unless packed, 3 (paired)");
  if (packed && lengths)
    throw Error(std::string(operation) + ": lengths is given, but a packed batch takes them from key_starts.");
}

PreparedLaunch Attention::prepare(const AttentionArguments& arguments, const AttentionOptions& options) const {
  const std::string& operation = jit().name();
  const bool packed = arguments.packing.has_value();
  const int rank = packed ? 3 : 4;
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape(), &v = arguments.v.shape();
  const char* const form = packed ? "3 when packed: [rows, heads, head size]" : "4: [batch, heads, rows, head size]";
  require(q.size() == rank, operation, "the rank of q", q.size(), form);
  require(k.size() == rank, operation, "the rank of k", k.size(), form);
  require(v.size() == rank, operation, "the rank of v", v.size(), form);

  const AttentionParameters usual{.heads = heads_of(arguments, 1, options),
                                  .visibility = visibility_of(operation, arguments, options),
                                  .packed = packed,
                                  .lengths = arguments.lengths.has_value(),
                                  .log_sum_exp = arguments.log_sum_exp.has_value(),
                                  .tuning = options.tuning,
                                  .shared_bytes = arguments.q.device().traits().shared_bytes};
  AttentionParameters own = usual;
  if (q[packed ? 0 : 2] <= AttentionParameters::few_queries)
    own.tuning.tile_queries = tuned_or(own.tuning.tile_queries, AttentionParameters::few_queries);

  std::vector<Argument> all = present(arguments.q, arguments.k, arguments.v, arguments.out, arguments.log_sum_exp);
  if (packed) add_present(all, arguments.packing->query_starts, arguments.packing->key_starts);
  add_present(all, arguments.lengths);
  add_side_arguments(operation, arguments, usual.heads, packed ? arguments.packing->query_starts.size() - 1 : q[0],
                     usual.heads.count, all);
  return {specialize(options.background ? with_fallback(jit(), usual) : jit(), own), std::move(all)};
}

}  // namespace tilejit::kernels
