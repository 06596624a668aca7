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
