// Indices that leave their tensor or their tile.
#include "rig.hpp"

namespace tilejit::test {

TEST_CASE("a table's outside value leads nowhere") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto sequences = rig.input({4}, T::i32, Values{1, -1, 2, 0});
    const T::Tensor table = rig.input({2}, T::i32, Values{2, 1}, "table", {.outside = -1});
    const auto pages = rig.output({3}, T::f32, Values{sentinel, 10, 13});
    for (auto i : T::Parallel(4)) pages(table(sequences(i))) = 10 + i;

    const auto tile = T::alloc_shared({4}, T::f32);
    T::copy(table(-1), tile);
    T::copy(tile, rig.output({4}, T::f32, Values{-1, 2, 1, -1}));
    T::copy(table(0), tile, {.pad = 0});
    T::copy(tile, rig.output({4}, T::f32, Values{2, 1, 0, 0}));
  });
}

TEST_CASE("a write mask drops stores and atomics, and keeps the value") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto flat = rig.updated({6}, T::i32, 10, Values{10, 11, 12, 11, 12, 13}),
               count = rig.updated({1}, T::i32, 0, 6);
    const auto values = rig.output({2, 4}, T::i32, Values{0, 1, 2, 3, 1, 2, 3, 4});
    for (auto [i, j] : T::Parallel(2, 4)) {
      const T::Expr value = T::with_write_mask(j < 3, [&, i = i, j = j] {
        flat(i * 3 + j) += i + j;
        T::atomic_add(count(0), 1);
        return i + j;
      });
      values(i, j) = value;
    }
  });
  CHECK_THROWS_WITH(Jit("outside_parallel", [] { T::with_write_mask(true, [] { return T::Expr(0); }); })(),
                    contains("must stand inside Parallel"));
}

TEST_CASE("the CPU devices report a broken expectation, and a GPU goes on") {
  const Rig rig;
  const Jit jit("expecting", [](bool in_parallel) {
    const T::Tensor ids("ids", {64}, T::i32), copied("copied", {64}, T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      if (!in_parallel) T::expect(ids(40) >= 0, "a negative id:", 40, ids(40));
      for (auto i : T::Parallel(64)) {
        if (in_parallel) T::expect(ids(i) >= 0, "a negative id:", i, ids(i));
        copied(i) = ids(i);
      }
    }
  });
  const Function function = jit(GENERATE(false, true));
  std::vector<int> ids(64, 1);
  const auto run = [&] { return function.apply(rig.device().upload(ids, {64}, T::i32))[0].download<int>(); };
  CHECK(run() == ids);
  ids[40] = -7;
  if (rig.device().is_gpu()) {
    CHECK(run() == ids);
  } else {
    CHECK_THROWS_WITH(run(), contains("outside_test.cpp") && contains("a negative id: 40 -7"));
  }
}

}  // namespace tilejit::test
