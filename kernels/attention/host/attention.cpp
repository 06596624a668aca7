// The host side of attention on contiguous keys.
#include <numeric>

#include "attention/host/parameters.hpp"
#include "attention/host/side_arguments.hpp"

namespace tilejit::kernels {
namespace {

/// Of a mask of elements.
constexpr int summarized_block = 128;

ContiguousParameters contiguous_parameters(std::string_view operation, const AttentionArguments& given,
                                           const AttentionOptions& options) {
  const bool packed = given.packing.has_value();
  const int rank = packed ? 3 : 4;
  const char* const form = packed ? "3 when packed: [rows, heads, head size]" : "4: [batch, heads, rows, head size]";
  require(given.q.shape().size() == rank, operation, "the rank of q", given.q.shape().size(), form);
  require(given.k.shape().size() == rank, operation, "the rank of k", given.k.shape().size(), form);
  require(given.v.shape().size() == rank, operation, "the rank of v", given.v.shape().size(), form);
  ContiguousParameters parameters{.heads = heads_of(given, 1, options),
                                  .visibility = visibility_of(operation, given, options),
                                  .packed = packed,
                                  .lengths = given.lengths.has_value(),
                                  .shared_bytes = given.q.device().traits().shared_bytes};
  if (!given.mask) return parameters;
  if (given.block_mask) throw Error(std::string(operation) + ": give either mask or block_mask, not both.");
  parameters.mask_heads = extent_of(operation, "mask", *given.mask, 4, 1) == 1 ? 1 : parameters.heads.count;
  parameters.visibility.mask_block = summarized_block;
  return parameters;
}

/// Appends what `ContiguousBatch` declares.
void add_contiguous_arguments(std::string_view operation, const AttentionArguments& given,
                              const ContiguousParameters& parameters, std::vector<Argument>& all) {
  add_present(all, given.q, given.k, given.v, given.out, given.log_sum_exp);
  if (given.packing) add_present(all, given.packing->query_starts, given.packing->key_starts);
  add_present(all, given.lengths);
  const std::int64_t batch = given.packing ? given.packing->query_starts.size() - 1 : given.q.shape()[0];
  if (given.mask) all.emplace_back(broadcast(*given.mask, {batch, parameters.mask_heads, given.q.shape()[2]}));
  add_side_arguments(operation, given, parameters.heads, batch, parameters.heads.count, all);
}

}  // namespace

void ContiguousParameters::check_shared(std::string_view operation) const {
  heads.check(operation);
  visibility.check(operation);
  check_shared_bytes(operation, shared_bytes);
  if (packed && (lengths || mask_heads > 0))
    throw Error(std::string(operation) + ": a packed batch takes neither lengths nor a mask of elements.");
  require(mask_heads == 0 || mask_heads == 1 || mask_heads == heads.count, operation, "mask_heads", mask_heads,
          "0, 1 or heads");
  require(mask_heads == 0 || visibility.mask_block == summarized_block, operation, "mask_block", visibility.mask_block,
          "128 with mask_heads");
}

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
  check_shared(operation);
  tile().check(operation, visibility);
  const int rows = tuned_or(tuning.tile_queries, few_queries);
  require(rows == 64 || rows == 128 || rows == 192, operation, "tile_queries", rows, "64, 128 or 192");
  require(rows == 64 || tallest_tile(heads).rows > 64, operation, "tile_queries", rows, "64 for values wider than 256");
  require(visibility.mask_block % rows == 0, operation, "tile_queries", rows, "a divisor of mask_block");
  require(schedule() <= (packed ? AttentionSchedule::persistent : AttentionSchedule::paired), operation, "schedule",
          static_cast<int>(schedule()), "0 (automatic), 1 (plain), 2 (persistent) or, unless packed, 3 (paired)");
}

PreparedLaunch Attention::prepare(const AttentionArguments& arguments, const AttentionOptions& options) const {
  const AttentionParameters usual{contiguous_parameters(jit().name(), arguments, options),
                                  arguments.log_sum_exp.has_value(), options.tuning};
  AttentionParameters own = usual;
  if (arguments.q.shape()[usual.packed ? 0 : 2] <= AttentionParameters::few_queries)
    own.tuning.tile_queries = tuned_or(own.tuning.tile_queries, AttentionParameters::few_queries);
  std::vector<Argument> all;
  add_contiguous_arguments(jit().name(), arguments, usual, all);
  return {specialize(options.background ? with_fallback(jit(), usual) : jit(), own), std::move(all)};
}

BackwardTile AttentionBackwardParameters::fitted(BackwardTile tile) const {
  constexpr int half_bytes = 2, other_bytes = 2048, step = 16, least_rows = 64;
  const int width = BackwardTile::width(heads.size) + BackwardTile::width(heads.value_size);
  const auto fits = [&](int stages) {
    const int operands = tile.splits_rows() ? 1 : 2;
    return ((tile.rows + stages * tile.columns) * width + operands * tile.rows * tile.columns) * half_bytes +
               other_bytes <=
           shared_bytes;
  };
  if (tile.rows > least_rows && (!fits(2) || visibility.mask_block % tile.rows != 0))
    tile = {least_rows, tile.columns, 2 * least_rows, tile.stages};
  while (tile.columns > step && (!fits(2) || visibility.mask_block % tile.columns != 0)) tile.columns /= 2;
  while (tile.stages > 1 && !fits(tile.stages)) --tile.stages;
  return tile;
}

// dK and dV of 128 keys fill the registers at head size 128. Beyond it, two warpgroups share the columns of 64 keys.
// Up to 64 there is room for twice the queries, which halves the barriers.
BackwardTile AttentionBackwardParameters::tile_of_keys() const {
  const bool has_room = heads.size <= 64 && heads.soft_cap == 0 && !visibility.is_local();
  return fitted({heads.size <= 128 ? 128 : 64, has_room ? 128 : 64, 256});
}

// With a third stage, dS @ K overlaps the next iteration.
BackwardTile AttentionBackwardParameters::tile_of_queries() const {
  return fitted({heads.size <= 192 ? 128 : 64, 64, 256, 3});
}

void AttentionBackwardParameters::check(std::string_view operation) const {
  check_shared(operation);
  require(heads.size <= 256, operation, "the head size of q", heads.size, "at most 256");
  require(!heads.is_quantized(), operation, "the dtype of k", heads.kv_dtype, "q's");
  if (sink_gradient && !heads.sinks)
    throw Error(std::string(operation) + ": sink_gradient is given, but it needs sinks.");
}

PreparedLaunch AttentionBackward::prepare(const Arguments& arguments, const Options& options) const {
  const std::string& operation = jit().name();
  const auto& [forward, out_gradient, q_gradient, k_gradient, v_gradient, log_sum_exp_gradient, sink_gradient] =
      arguments;
  if (!forward.log_sum_exp) throw Error(operation + ": log_sum_exp is missing; have the forward pass write it.");
  const AttentionBackwardParameters parameters{contiguous_parameters(operation, forward, options.forward),
                                               options.deterministic, log_sum_exp_gradient.has_value(),
                                               sink_gradient.has_value()};
  std::vector<Argument> all =
      present(out_gradient, q_gradient, k_gradient, v_gradient, log_sum_exp_gradient, sink_gradient);
  add_contiguous_arguments(operation, forward, parameters, all);
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
