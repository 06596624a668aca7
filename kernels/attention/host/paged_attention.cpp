// The host side of the operations on a paged cache.
#include "attention/host/parameters.hpp"
#include "attention/host/side_arguments.hpp"

namespace tilejit::kernels {
namespace {

void check_ranks(std::string_view operation, const auto& given) {
  const char* const cache_form = "4: [pages, page size, KV heads, head size]";
  require(given.q.shape().size() == 3, operation, "the rank of q", given.q.shape().size(),
          "3: [tokens, heads, head size]");
  require(given.k.shape().size() == 4, operation, "the rank of k", given.k.shape().size(), cache_form);
  require(given.v.shape().size() == 4, operation, "the rank of v", given.v.shape().size(), cache_form);
  require(given.block_table.shape().size() == 2, operation, "the rank of block_table", given.block_table.shape().size(),
          "2: [batch, any]");
  const std::int64_t rows = given.q.shape()[0] * given.q.shape()[1];
  require(rows <= 1 << 30, operation, "the number of tokens times heads in q", rows, "at most 2^30");
}

bool starts_rows_of(const TensorView& v, const TensorView& k) {
  return v.data() == k.data() && v.dtype() == k.dtype() && v.strides() == k.strides() &&
         std::equal(v.shape().begin(), v.shape().end() - 1, k.shape().begin());
}

PagedParameters parameters_of(std::string_view operation, const auto& given, const PagedAttentionOptions& options) {
  check_ranks(operation, given);
  PagedParameters parameters{.heads = heads_of(given, 2, options),
                             .visibility = {options.causal, options.window, options.chunk},
                             .page_size = to_int(given.k.shape()[1]),
                             .packed = given.query_starts.has_value(),
                             .batch_invariant = options.batch_invariant,
                             .tuning = options.tuning,
                             .shared_bytes = given.q.device().traits().shared_bytes,
                             .capability = given.q.device().traits().capability};
  parameters.heads.values_in_keys = starts_rows_of(given.v, given.k);
  return parameters;
}

/// A tile of keys that is a power of two takes whole pages, or an even part of one.
TileShape fitted(const TileShape& wanted, const PagedParameters& parameters) {
  const TileShape tile = wanted.shrunk(parameters.heads, parameters.shared_bytes);
  return {tile.rows, tuned_or(parameters.tuning.tile_keys, tile.even_columns(parameters.visibility)),
          tuned_or(parameters.tuning.stages, tile.stages)};
}

}  // namespace

std::vector<Track> PagedParameters::tracks() const {
  constexpr int speculated_queries = 4, tallest_flat_tile = 32;
  const int group = heads.group(),
            wanted_rows = std::min(group, TileShape::warpgroup_rows) * (packed ? speculated_queries : 1);
  const int rows = wanted_rows <= tallest_flat_tile ? lang::ceildiv(wanted_rows, 8) * 8 : TileShape::warpgroup_rows;
  // Widening fp8 takes a block about as long as loading it, so two share an SM. Five stages leave no room for a third.
  const bool shares_sm = heads.is_quantized() && heads.size <= 128;
  const int stages = heads.size > 128 ? 2 : shares_sm ? 5 : packed ? 4 : 3;
  const TileShape low = fitted({rows, heads.size <= 64 ? 128 : 64, stages}, *this);
  const int stacked = lang::ceildiv(group, low.rows), few_queries = stacked * low.rows / group;
  std::vector<Track> all{{low, batch_invariant ? Track::Split::fixed : Track::Split::balanced, heads.key_count, group,
                          stacked, 1, few_queries, tuning.blocks, shares_sm ? 2 : 1}};
  if (packed) {
    TileShape tall = tallest_tile(heads);
    tall.stages = 3;  // Pages arrive later than a contiguous tile does.
    all.push_back({fitted(tall, *this), batch_invariant ? Track::Split::never : Track::Split::if_few, heads.key_count,
                   group, 1, few_queries + 1, std::nullopt, tuning.blocks, 1});
  }
  return all;
}

bool PagedParameters::suits_roles(const TileShape& tile) const {
  constexpr int hopper = 90, side = TileShape::warpgroup_rows;
  return capability == hopper && tuning.stages == 0 && tile.rows == side && tile.columns == side &&
         heads.values_in_keys && tile.halves_values(heads) && heads.value_size <= TileShape::latent_values &&
         heads.size > TileShape::latent_values && heads.size <= TileShape::latent_keys && !heads.is_quantized() &&
         visibility.mask_block == 0;
}

void PagedParameters::check(std::string_view operation) const {
  heads.check(operation);
  visibility.check(operation);
  check_shared_bytes(operation, shared_bytes);
  require(page_size > 0 && page_size <= most_keys, operation, "the page size of k", page_size, "from 1 to 2^30");
  require(tuning.blocks >= 0 && tuning.blocks <= 65536, operation, "blocks", tuning.blocks, "from 1 to 65536");
  for (const Track& track : tracks()) track.tile.check(operation, visibility);
}

PagedAttentionParameters PagedDecodeParameters::general() const {
  PagedAttentionParameters all{{.heads = heads, .page_size = page_size, .tuning = tuning, .shared_bytes = shared_bytes},
                               log_sum_exp};
  all.heads.value_size = heads.size;
  all.heads.kv_dtype = heads.dtype;
  return all;
}

PreparedLaunch PagedAttention::prepare(const Arguments& arguments, const Options& options) const {
  const std::string& operation = jit().name();
  PagedAttentionParameters parameters{parameters_of(operation, arguments, options), arguments.log_sum_exp.has_value(),
                                      arguments.plan.has_value()};
  parameters.visibility = visibility_of(operation, arguments, options);

  std::vector<Argument> all = present(arguments.q, arguments.k);
  if (!parameters.heads.values_in_keys) all.emplace_back(arguments.v);
  add_present(all, arguments.block_table, arguments.lengths, arguments.out, arguments.log_sum_exp,
              arguments.query_starts, arguments.plan);
  add_side_arguments(operation, arguments, parameters.heads, arguments.block_table.shape()[0],
                     parameters.heads.key_count, all);
  return {specialize(jit(), parameters), std::move(all)};
}

Dims PlanAttention::output_shape(const Arguments& arguments, const Options& options) {
  const PagedParameters parameters = parameters_of(name, arguments, options);
  parameters.check(name);
  const Dims& table = arguments.block_table.shape();
  const BatchShape<std::int64_t> shape{table[0], arguments.q.shape()[0],
                                       std::min<std::int64_t>(table[1], parameters.most_pages()) * parameters.page_size,
                                       arguments.q.device().traits().sm_count};
  return {lay_out_plan(parameters.tracks(), shape).back().end_row, plan_columns};
}

PreparedLaunch PlanAttention::prepare(const Arguments& arguments, const Options& options) const {
  if (!arguments.plan) throw Error(std::string(name) + ": plan is missing; pass an i32 tensor of output_shape.");
  PlanAttentionParameters parameters{parameters_of(name, arguments, options)};
  parameters.heads.scale = parameters.heads.soft_cap = 0;  // so that one binary serves them all
  return {specialize(jit(), parameters),
          present(arguments.block_table, arguments.lengths, to_int(arguments.q.shape()[0]), arguments.query_starts,
                  arguments.plan)};
}

PreparedLaunch PagedDecode::prepare(const Arguments& arguments, const Options& options) const {
  check_ranks(jit().name(), arguments);
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  const DType dtype = arguments.q.dtype();
  const PagedDecodeParameters parameters{
      .heads = {dtype, to_int(q[1]), to_int(k[2]), to_int(q[2]), options.scale, to_int(q[2]), dtype},
      .page_size = to_int(k[1]),
      .log_sum_exp = arguments.log_sum_exp.has_value(),
      .tuning = options.tuning,
      .shared_bytes = arguments.q.device().traits().shared_bytes};

  std::vector<Argument> all = present(arguments.q, arguments.k, arguments.v, arguments.block_table, arguments.lengths,
                                      arguments.out, arguments.log_sum_exp);
  all.insert(all.end(), arguments.extra.begin(), arguments.extra.end());
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
