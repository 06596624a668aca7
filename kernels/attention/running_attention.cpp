#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

/// The compiler may transpose such products, if the weights are in shared memory.
bool are_few(int rows) { return rows < 64; }

T::WarpPolicy policy_for(int rows) { return are_few(rows) ? T::WarpPolicy::automatic : T::WarpPolicy::rows; }

T::Tile cleared(const T::Tile& tile) {
  T::clear(tile);
  return tile;
}

}  // namespace

RunningAttention::RunningAttention(const Heads& heads, const AttentionRules& rules, int rows, int columns)
    : q(T::alloc_shared({rows, heads.size}, heads.dtype, "q_tile")),
      k(T::alloc_shared({columns, heads.size}, heads.dtype, "k_tile")),
      v(T::alloc_shared({columns, heads.size}, heads.dtype, "v_tile")),
      out(cleared(T::alloc_fragment({rows, heads.size}, T::f32, "out_tile"))),
      scores(T::alloc_fragment({rows, columns}, T::f32, "scores")),
      weights(are_few(rows) ? T::alloc_shared({rows, columns}, heads.dtype, "weights")
                            : T::alloc_fragment({rows, columns}, heads.dtype, "weights")),
      softmax(rows, rules.score ? 1 : heads.score_scale()),
      heads_(heads),
      rules_(rules),
      rows_(rows),
      columns_(columns) {}

void RunningAttention::find_scores(const Step& step) const {
  T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true, .policy = policy_for(rows_)});
  apply_rules(step);
  T::If(step.hides_some, [&] {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = T::select(step.is_visible(i, j), scores(i, j), -T::infinity(T::f32));
    }
  });
}

void RunningAttention::apply_rules(const Step& step) const {
  if (rules_.score) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = rules_.score(scores(i, j) * heads_.score_scale(), step.position(i, j));
    }
  }
  if (rules_.mask) {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      scores(i, j) = T::select(rules_.mask(step.position(i, j)), scores(i, j), -T::infinity(T::f32));
    }
  }
}

void RunningAttention::clear_unseen_values(const T::Expr& queries) const {
  const auto sees = T::alloc_fragment({rows_, columns_}, T::i32, "sees");
  const auto seen = T::alloc_shared({columns_}, T::i32, "seen");
  for (auto [i, j] : T::Parallel(rows_, columns_)) sees(i, j) = i < queries && scores(i, j) != -T::infinity(T::f32);
  T::reduce_max(sees, seen, {.dim = 0});
  for (auto [j, column] : T::Parallel(columns_, heads_.size)) v(j, column) = T::select(seen(j) != 0, v(j, column), 0);
}

void RunningAttention::add_values() const {
  softmax.update(scores);
  T::copy(scores, weights);
  softmax.rescale(out);
  T::gemm(weights, v, out, {.policy = policy_for(rows_)});
}

}  // namespace tilejit::kernels
