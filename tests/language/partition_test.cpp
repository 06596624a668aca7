// Scores that one warpgroup computes alone must reach whatever uses them.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int score_side = 64, score_depth = 32;

int score_at(int i, int j) {
  int sum = 0;
  for (int k = 0; k < score_depth; ++k) sum += scattered(i, k) * scattered(j + 5, k);
  return sum;
}

int top_score_in(int row) {
  int top = score_at(row, 0);
  for (int j = 1; j < score_side; ++j) top = std::max(top, score_at(row, j));
  return top;
}

TEST_CASE("a narrow GEMM's rows are reduced, and then used by all the warps in every way") {
  Rig rig;
  const int threads = GENERATE(256, 512);
  rig.check_block(threads, [&] {
    const Shape operand{score_side, score_depth}, square{score_side, score_side};
    const auto q = loaded(Space::shared, rig.input(operand, T::f16, scattered), operand);
    const auto shifted = [](int i, int k) { return scattered(i + 5, k); };
    const auto k = loaded(Space::shared, rig.input(operand, T::f16, shifted), operand);
    const auto ones = T::alloc_shared({score_side, 256}, T::f16), weights = T::alloc_fragment(square, T::f16);
    const auto x = T::alloc_fragment(square, T::f32), mix = T::alloc_fragment({score_side, 256}, T::f32);
    const auto top = T::alloc_fragment({score_side}, T::f32), columns = T::alloc_fragment({score_side}, T::f32);
    const auto best = T::alloc_fragment({1}, T::f32);
    const auto row_sum = [](int i) {
      int sum = 0;
      for (int j = 0; j < score_side; ++j) sum += score_at(i, j);
      return sum;
    };

    T::fill(ones, 1);
    T::gemm(q, k, x, {.transpose_b = true, .clear_accum = true});
    T::reduce_max(x, top);
    T::copy(x, weights);
    T::gemm(weights, ones, mix, {.clear_accum = true});
    for (auto [i, j] : T::Parallel(score_side, 256)) mix(i, j) += top(i);
    T::copy(mix, rig.output({score_side, 256}, T::f32, [&](int i, int) { return row_sum(i) + top_score_in(i); }));
    T::copy(x, rig.output(square, T::f32, score_at));

    T::reduce_sum(x, columns, {.dim = 0});
    T::copy(columns, rig.output({score_side}, T::f32, [](int j) {
      int sum = 0;
      for (int i = 0; i < score_side; ++i) sum += score_at(i, j);
      return sum;
    }));
    T::reduce_max(top, best);
    best(0) += 1;
    int want = top_score_in(0);
    for (int i = 1; i < score_side; ++i) want = std::max(want, top_score_in(i));
    const T::Expr everywhere = best(0);
    const auto out = rig.output({threads}, T::f32, want + 1 + top_score_in(3));
    for (auto i : T::Parallel(threads)) out(i) = everywhere + top(3);
  });
}

}  // namespace
}  // namespace tilejit::test
