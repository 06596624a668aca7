#include <tilejit/kernels/attention.hpp>

#include "attention/forward_kernel.hpp"
#include "operation.hpp"

namespace tilejit::kernels {
namespace {

constexpr int warpgroup_rows = 64;

AttentionSchedule schedule_for(const ForwardParameters& parameters) {
  // Packed tiles differ in ways that only the GPU knows, so its own scheduler deals them.
  if (parameters.packed) return AttentionSchedule::plain;
  return parameters.causal && parameters.window == 0 ? AttentionSchedule::paired : AttentionSchedule::persistent;
}

/// The largest tiles whose scores, weights and output fit in registers, and of which shared memory holds two stages.
AttentionTuning complete_tuning(const ForwardParameters& parameters, int shared_bytes) {
  constexpr int barrier_bytes = 1024, element_bytes = 2, fewest_keys = 32;
  const AttentionTuning& tuned = parameters.tuning;
  const int size = parameters.heads.size, room = (shared_bytes - barrier_bytes) / (size * element_bytes);
  const auto fits = [&](int queries, int keys) { return queries + 2 * (keys + keys) <= room; };
  int queries = size == 64 ? 192 : 128, keys = size == 256 ? 80 : 128;
  while (queries > warpgroup_rows && !fits(queries, fewest_keys)) queries -= warpgroup_rows;
  while (keys > fewest_keys && !fits(queries, keys)) keys -= 16;
  return {.tile_queries = tuned_or(tuned.tile_queries, queries),
          .tile_keys = tuned_or(tuned.tile_keys, keys),
          .stages = tuned_or(tuned.stages, 2),
          .schedule = tuned.schedule != AttentionSchedule::automatic ? tuned.schedule : schedule_for(parameters)};
}

void check(std::string_view name, const ForwardParameters& parameters) {
  const auto [rows, columns, stages, schedule] = parameters.tuning;
  check_key_tiles(name, columns, stages);
  require(parameters.window >= 0, name, "window", parameters.window, "positive, or 0 for none");
  require(rows == 64 || rows == 128 || rows == 192, name, "tile_queries", rows, "64, 128 or 192");
  require(schedule <= (parameters.packed ? AttentionSchedule::persistent : AttentionSchedule::paired), name, "schedule",
          static_cast<int>(schedule), "0 (automatic), 1 (plain), 2 (persistent) or, unless packed, 3 (paired)");
}

}  // namespace

Attention::Attention() : jit_(shared_jit([] { return make_jit("attention", [] { return AttentionRules{}; }); })) {}

Attention::Attention(const std::string& name, AttentionRules rules)
    : Attention(name, [rules = std::move(rules)] { return rules; }) {}

Jit Attention::make_jit(const std::string& name, MakeAttentionRules make_rules) {
  if (!make_rules) throw Error(name + ": make_rules is empty; pass a function that returns the rules.");
  auto trace = [name, make_rules = std::move(make_rules)](DType dtype, int heads, int key_heads, int head_size,
                                                          float scale, bool causal, int window, bool packed,
                                                          bool log_sum_exp, int tile_queries, int tile_keys, int stages,
                                                          AttentionSchedule schedule, int shared_bytes) {
    ForwardParameters parameters{{dtype, heads, key_heads, head_size, scale}, causal, window, packed, log_sum_exp,
                                 {tile_queries, tile_keys, stages, schedule}};
    check_heads(name, parameters.heads);
    require(shared_bytes >= 48 * 1024, name, "shared_bytes", shared_bytes, "49152 or more");
    parameters.tuning = complete_tuning(parameters, shared_bytes);
    check(name, parameters);
    trace_forward(parameters, make_rules);
  };
  return Jit(name, std::move(trace),
             {{"dtype", DType::bf16},
              "heads",
              "key_heads",
              "head_size",
              {"scale", 0},
              {"causal", false},
              {"window", 0},
              {"packed", false},
              {"log_sum_exp", false},
              {"tile_queries", {0, warpgroup_rows}},
              {"tile_keys", 0},
              {"stages", 0},
              ParameterDeclaration("schedule", AttentionSchedule::automatic)
                  .with_names({"automatic", "plain", "persistent", "paired"}),
              {"shared_bytes", &GpuTraits::shared_bytes}});
}

Function Attention::function(const AttentionArguments& arguments, const AttentionOptions& options) const {
  const bool packed = arguments.packing.has_value();
  const int rank = packed ? 3 : 4;
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  const char* const form = packed ? "3 when packed: [rows, heads, head size]" : "4: [batch, heads, rows, head size]";
  require(q.size() == rank, jit_.name(), "the rank of q", q.size(), form);
  require(k.size() == rank, jit_.name(), "the rank of k", k.size(), form);

  const AttentionTuning& tuning = options.tuning;
  const bool few_queries = q[packed ? 0 : 2] <= warpgroup_rows;
  const auto specialize = [&](const Jit& jit, int tile_queries) {
    return jit(arguments.q.dtype(), q[1], k[1], q[rank - 1], options.scale, options.causal, options.window, packed,
               arguments.log_sum_exp.has_value(), tuned_or(tuning.tile_queries, tile_queries), tuning.tile_keys,
               tuning.stages, tuning.schedule, arguments.q.device().traits().shared_bytes);
  };
  const int tile_queries = few_queries ? warpgroup_rows : 0;
  if (!options.background) return specialize(jit_, tile_queries);
  return specialize(jit_.with_fallback(specialize(jit_, 0)), tile_queries);
}

void Attention::operator()(const AttentionArguments& arguments, const AttentionOptions& options, Stream stream) const {
  std::vector<Argument> all{arguments.q, arguments.k, arguments.v, arguments.out};
  if (arguments.log_sum_exp) all.emplace_back(*arguments.log_sum_exp);
  if (arguments.packing) all.insert(all.end(), {arguments.packing->query_starts, arguments.packing->key_starts});
  all.insert(all.end(), arguments.extra.begin(), arguments.extra.end());
  function(arguments, options).on(stream).launch(all);
}

}  // namespace tilejit::kernels
