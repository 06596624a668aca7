// Loops of several GEMMs and the work between them, in any order, so that the scheduler meets every kind of graph.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::interleave_products() {
  // With fewer rows than that, the first warpgroup may take the scores alone.
  const int rows = choose_.one_in(2) ? 64 : std::clamp(threads_ / 128, 1, 3) * 64;
  const int side = choose_.pick({16, 16, 32});
  const Shape shape{rows, side};
  const auto cleared = [&](DType dtype, Space space, double bound) {
    Window tile = declare({shape, dtype, space, bound});
    T::clear(tile.region());
    return tile;
  };
  // All are defined before the loop, so a statement may read what the last iteration left.
  const std::vector scores{cleared(T::f32, Space::fragment, 4.0 * side), cleared(T::f32, Space::fragment, 4.0 * side)};
  const std::vector weights{cleared(T::f16, Space::fragment, 2),
                            cleared(T::f16, choose_.pick({Space::fragment, Space::shared}), 2)};
  std::vector<Accumulator> sums;
  for (int count = 0; count < 2; ++count)
    sums.push_back({cleared(T::f32, Space::fragment, unbounded), runs(), 1, exact_limit(T::f32)});
  const auto fresh = [&](const Shape& extents) {
    Window tile = declare({extents, T::f16, Space::shared, 2});
    copy(choose_.one_in(8) ? maybe_ending_early(input(extents, T::f16, 2)) : input(extents, T::f16, 2), tile);
    return tile;
  };
  const Window fixed = fresh(shape);

  std::vector<Window> rights;
  const auto multiply = [&](const Window& target, bool clear) {
    if (rights.empty() || choose_.one_in(2)) rights.push_back(fresh({side, side}));
    const Window left = choose_.one_in(clear ? 4 : 2) == clear ? choose_.pick(weights) : fixed;
    const Window right = choose_.pick(rights);
    T::gemm(left.region(), right.region(), target.region(), {.transpose_b = choose_.one_in(2), .clear_accum = clear});
    spend(rows * side * side / 64);
  };
  const auto accumulate = [&] {
    Accumulator& sum = sums[choose_.below(2)];
    multiply(sum.tile, false);
    grow(sum, 4.0 * side);
  };
  const auto weigh = [&] {
    const Window from = choose_.pick(scores);
    const Window to = choose_.pick(weights);
    const Expr threshold = index_below(3);
    in_parallel(shape, [&](const Position& at) { to.at(at) = T::select(from.at(at) > threshold, 2, -1); });
    spend(product(shape));
  };
  const auto flip = [&] {
    const Window top = declare({{rows}, T::f32, Space::fragment, 4.0 * side});
    T::reduce_max(choose_.pick(scores).region(), top.region());
    const Window first = choose_.pick({sums[0].tile, sums[1].tile, scores[0]});
    const Window second = choose_.pick({sums[0].tile, scores[1]});
    in_parallel(shape, [&](const Position& at) {
      for (const Window* tile : {&first, &second}) tile->at(at) *= T::select(top.at({at[0]}) > 3, 1, -1);
    });
    spend(product(shape));
  };
  const auto nested = [&](const Action& body) {
    const std::size_t visible = rights.size();
    scoped(body);
    while (rights.size() > visible) rights.pop_back();
  };
  const Action step = [&] {
    choose_.one_of({{6, [&] { multiply(choose_.pick(scores), true); }},
                    {8, accumulate},
                    {6, weigh},
                    {3, flip},
                    {1, [&] { store(choose_.pick(scores)); }},
                    {nesting_ < 4 ? 2 : 0, [&] { under_control([&] { nested(step); }); }}});
  };
  const auto iteration = [&] { nested([&] { choose_.repeat(8, step); }); };
  const auto guarded = [&] { T::If(condition(), [&] { in_step_ = false, iteration(); }); };
  loop([&] { choose_.one_of({{2, iteration}, {1, guarded}}); });
  for (const Accumulator& sum : sums) store(finish(sum, sum.tile));
  if (choose_.one_in(2)) store(choose_.pick(scores));
}

}  // namespace tilejit::fuzz
