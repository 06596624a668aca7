// Searches, sorts, and reductions and scans with a combiner.
#include <numeric>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

std::vector<int> stable_order(int row, int count, bool descending) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [=](int j) { return scattered(row, j) * (descending ? -1 : 1); });
  return order;
}

}  // namespace

TEST_CASE("argmax and argmin find the first of equal values along either dimension") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const DType dtype = GENERATE(T::f16, T::i32, T::i64);
  const int dim = GENERATE(0, 1);
  CAPTURE(space, name_of(dtype), dim);
  rig.check_block(128, [&] {
    const Shape shape = dim == 1 ? Shape{6, 300} : Shape{300, 6};
    const auto x = loaded(
        space, rig.input(shape, dtype, [=](int i, int j) { return dim == 1 ? scattered(i, j) : scattered(j, i); }),
        shape);
    for (const bool largest : {true, false}) {
      const auto values = allocate(space, {6}, dtype), indices = allocate(space, {6}, T::i32);
      (largest ? T::reduce_argmax : T::reduce_argmin)(x, values, indices, {.dim = dim},
                                                      std::source_location::current());
      const auto first = [=](int i) { return stable_order(i, 300, largest)[0]; };
      T::copy(indices, rig.output({6}, T::i32, first));
      T::copy(values, rig.output({6}, dtype, [=](int i) { return scattered(i, first(i)); }));
    }
  });
}

TEST_CASE("a search passes over NaN unless asked, and a sort puts it last") {
  Rig rig;
  rig.check_block(32, [&] {
    const Values row{1, not_a_number, -infinite, infinite, not_a_number};
    const auto x = loaded(Space::fragment, rig.input({5}, T::f32, row), {5});
    const auto value = T::alloc_fragment({1}, T::f32), index = T::alloc_fragment({1}, T::i32);
    T::reduce_argmax(x, value, index);
    T::copy(index, rig.output({1}, T::i32, 3));
    T::reduce_argmin(x, value, index, {.propagate_nan = true});
    T::copy(index, rig.output({1}, T::i32, 1));
    T::copy(value, rig.output({1}, T::f32, not_a_number));
    T::sort(x, x);
    T::copy(x, rig.output({5}, T::f32, Values{-infinite, 1, infinite, not_a_number, not_a_number}));
  });
}

TEST_CASE("a combiner reduces one tile or several") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const int count = GENERATE(1, 7, 64, 600);
  CAPTURE(space, count);
  const auto bits = [](int i, int j) { return (i + 3) * (j + 1) * 40503 % 65521; };
  rig.check_block(128, [&] {
    const auto x = loaded(space, rig.input({5, count}, T::i32, bits), {5, count});
    const auto parity = allocate(space, {5}, T::i32), least = allocate(space, {5}, T::i32);
    const auto folded = [&](const auto& combine) {
      return [=](int i) {
        int result = bits(i, 0);
        for (int j = 1; j < count; ++j) result = combine(result, bits(i, j));
        return result;
      };
    };
    T::reduce(x, parity, [](const T::Expr& a, const T::Expr& b) { return a ^ b; });
    T::copy(parity, rig.output({5}, T::i32, folded(std::bit_xor())));
    T::reduce({x, x}, {parity, least}, [](const T::Values& a, const T::Values& b) {
      return T::Values{a[0] + b[0], T::min(a[1], b[1])};
    });
    T::copy(parity, rig.output({5}, T::i32, folded(std::plus())));
    T::copy(least, rig.output({5}, T::i32, folded([](int a, int b) { return std::min(a, b); })));
  });
}

TEST_CASE("a scan keeps the order of its operands, in place and in either direction") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const int count = GENERATE(1, 13, 256);
  const bool reverse = GENERATE(false, true);
  CAPTURE(space, count, reverse);
  const auto factor = [](int i, int j) { return scattered(j, i) % 2; };
  const auto recurrence = [&](int i, int j) {
    int state = 0;
    for (int step = 0; step <= (reverse ? count - 1 - j : j); ++step) {
      const int at = reverse ? count - 1 - step : step;
      state = state * factor(i, at) + scattered(i, at);
    }
    return state;
  };
  rig.check_block(64, [&] {
    const auto a = loaded(space, rig.input({3, count}, T::f32, factor), {3, count});
    const auto b = loaded(space, rig.input({3, count}, T::f32, scattered), {3, count});
    const auto compose = [](const T::Values& earlier, const T::Values& later) {
      return T::Values{earlier[0] * later[0], earlier[1] * later[0] + later[1]};
    };
    T::scan({a, b}, {a, b}, compose, {.reverse = reverse});
    T::copy(b, rig.output({3, count}, T::f32, recurrence));
  });
}

TEST_CASE("a sort is stable, and top_k is its start") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const auto [count, dtype] = GENERATE(table<int, DType>({{5, T::f32}, {64, T::bf16}, {300, T::i64}, {512, T::f32}}));
  const bool descending = GENERATE(false, true);
  CAPTURE(space, count, descending);
  rig.check_block(128, [&, count = count, dtype = dtype] {
    const auto x = loaded(space, rig.input({2, count}, dtype, scattered), {2, count});
    const int kept = descending ? 4 : count;
    const auto values = allocate(space, {2, kept}, dtype), indices = allocate(space, {2, kept}, T::i32);
    descending ? T::top_k(x, values, indices) : T::sort(x, values, indices);
    const std::array orders{stable_order(0, count, descending), stable_order(1, count, descending)};
    T::copy(indices, rig.output({2, kept}, T::i32, [&](int i, int j) { return orders.at(i)[j]; }));
    T::copy(values, rig.output({2, kept}, dtype, [&](int i, int j) { return scattered(i, orders.at(i)[j]); }));
  });
}

}  // namespace tilejit::test
