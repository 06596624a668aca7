#include <fmt/core.h>

#include <functional>
#include <tilejit/tilejit.hpp>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

/// Runs one block on X = 0, 1, ..., 7 and gives Y.
std::vector<int> run(const std::function<void(const T::Tensor& X, const T::Tensor& Y)>& body) {
  const Device device = Device::open("interpreter");
  const Array y = device.upload(std::vector<int>(8), {8}, T::i32);
  Jit("report", [&] {
    const T::Tensor X("X", {8}, T::i32), Y("Y", {8}, T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) body(X, Y);
  })()(device.upload(std::vector{0, 1, 2, 3, 4, 5, 6, 7}, {8}, T::i32), y);
  return y.download<int>();
}

auto at_line(int line, std::string_view text) {
  return contains(fmt::format("interpreter_report_test.cpp:{}: {}", line, text));
}

TEST_CASE("the interpreter reports an access outside a tile") {
  const auto element = [](const T::Tensor& X, const T::Tensor& Y) {
    const auto tile = T::alloc_shared({4}, T::i32, "tile");
    tile(X(4)) = Y(0);
  };
  CHECK_THROWS_WITH(run(element), at_line(__LINE__ - 2, "index 4 in dimension 0 is outside the tile tile (4)"));
  const auto region = [](const T::Tensor& X, const T::Tensor& Y) {
    const auto tile = T::alloc_shared({16}, T::i32, "tile");
    T::copy(Y, tile(T::slice(X(6) * 2, 8)));
  };
  CHECK_THROWS_WITH(run(region), at_line(__LINE__ - 2, "index 16 in dimension 0 is outside"));
}

TEST_CASE("undefined data is traced to the line that allocates its fragment") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_90a"));
  const auto unset = [] {
    const T::Tensor Y("Y", {128}, T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto sums = T::alloc_fragment({128}, T::i32, "sums");
      for (auto i : T::Parallel(128)) sums(i) += 1;
      T::copy(sums, Y);
    }
  };
  const std::string place = fmt::format("interpreter_report_test.cpp:{})", __LINE__ - 5);
  CHECK_THROWS_WITH(Jit("unset", unset)()(device.upload(std::vector<int>(128), {128}, T::i32)), contains(place));
}

TEST_CASE("the interpreter lets undefined data move, and reports it where it matters") {
  const auto with_half_defined = [](const std::function<void(const T::Tile&, const T::Tensor&)>& use) {
    return run([&](const T::Tensor& X, const T::Tensor& Y) {
      const auto half = T::alloc_shared({8}, T::i32, "half"), twice = T::alloc_fragment({8}, T::i32);
      T::copy(X(T::slice(0, 4)), half(T::slice(0, 4)));
      for (auto i : T::Parallel(8)) twice(i) = half(i) * 2;
      use(twice, Y);
    });
  };
  const auto masked = [](const T::Tile& tile, const T::Tensor& Y) {
    for (auto i : T::Parallel(8)) Y(i) = T::select(i < 4, tile(i), -1);
  };
  CHECK(with_half_defined(masked) == std::vector{0, 2, 4, 6, -1, -1, -1, -1});

  const auto store = [](const T::Tile& tile, const T::Tensor& Y) { T::copy(tile, Y); };
  const auto report = at_line(__LINE__ - 1, "undefined data reaches a store to Y. It comes from a part of half");
  CHECK_THROWS_WITH(with_half_defined(store), report);
  const auto index = [](const T::Tile& tile, const T::Tensor& Y) { Y(tile(5)) = 1; };
  CHECK_THROWS_WITH(with_half_defined(index), contains("undefined data reaches an index"));
  const auto branch = [](const T::Tile& tile, const T::Tensor& Y) { T::If(tile(5) > 0, [&] { Y(0) = 1; }); };
  CHECK_THROWS_WITH(with_half_defined(branch), contains("undefined data reaches a branch"));
  const auto sum = [](const T::Tile& tile, const T::Tensor& Y) {
    const auto total = T::alloc_fragment({1}, T::i32);
    T::reduce_sum(tile, total);
    Y(0) = total(0);
  };
  CHECK_THROWS_WITH(with_half_defined(sum), contains("undefined data reaches a store to Y"));
  CHECK_THROWS_WITH(run([](const T::Tensor& X, const T::Tensor& Y) { Y(0) = X(1) / X(0); }),
                    contains("division by zero"));
}

TEST_CASE("the interpreter reports a workspace that is read before it is written") {
  const Jit jit("stale", [] {
    const T::Tensor Y("Y", {2}, T::f32);
    const auto partial = T::alloc_global({2}, T::f32, "partial");
    for (auto block : T::Kernel(1)) partial(block) = 1;
    for (auto block : T::Kernel(2)) Y(block) = partial(block);
  });
  CHECK_THROWS_WITH(jit()(Device::open("interpreter").empty({2}, T::f32)),
                    contains("partial") && contains("(block 1)"));
}

TEST_CASE("the interpreter runs a cluster's blocks in step") {
  using Sum = std::function<void()>;
  const auto run_clusters = [](int blocks, const std::function<void(const T::Expr& block, const Sum&)>& body) {
    const Array y = Device::open("interpreter").empty({2, 6}, T::i32);
    Jit("in_step", [&] {
      const T::Tensor Y("Y", {2, 6}, T::i32);
      for (auto [bx, by] : T::Kernel(blocks, 2, {.cluster = 3})) {
        const auto own = T::alloc_shared({2}, T::i32), total = T::alloc_fragment({1}, T::i32);
        T::fill(own, by * 10 + bx);
        T::fill(total, 1000 * bx);
        body(bx, [&] { T::reduce_sum(own, total, {.clear = false, .cluster = true}); });
        Y(by, bx) = total(0);
      }
    })()(y);
    return y.download<int>();
  };
  const auto twice = [](const T::Expr& /*block*/, const Sum& sum) { sum(), sum(); };
  CHECK(run_clusters(6, twice) == std::vector{12, 1012, 2012, 3048, 4048, 5048, 132, 1132, 2132, 3168, 4168, 5168});
  CHECK_THROWS_WITH(run_clusters(4, twice), contains("must be a multiple of the cluster's 3 blocks"));
  const auto skips = [](const T::Expr& block, const Sum& sum) { T::If(block != 4, sum); };
  CHECK_THROWS_WITH(run_clusters(6, skips), contains("only 2 of 3 reach this one (block 3, 0)"));
  const auto parts = [](const T::Expr& block, const Sum& sum) { T::If(block == 0, sum).Else(sum); };
  CHECK_THROWS_WITH(run_clusters(6, parts), contains("while another block waits in the one at"));
}

TEST_CASE("the interpreter reports iterations that depend on each other") {
  const auto shift = [](const T::Tensor& /*X*/, const T::Tensor& Y) {
    for (auto i : T::Parallel(7)) Y(i) = Y(i + 1);
  };
  CHECK_THROWS_WITH(run(shift), contains("iteration (1) writes an element of Y that iteration (0) reads"));
  const auto collide = [](const T::Tensor& X, const T::Tensor& Y) {
    for (auto i : T::Parallel(8)) Y(X(i) / 2) = 1;
  };
  CHECK_THROWS_WITH(run(collide), contains("iteration (1) writes an element of Y that iteration (0) writes"));
  const auto count = [](const T::Tensor& X, const T::Tensor& Y) {
    for (auto i : T::Parallel(8)) T::atomic_add(Y(X(i) / 2), 1);
  };
  CHECK(run(count) == std::vector{2, 2, 2, 2, 0, 0, 0, 0});
}

TEST_CASE("a written tensor may interleave with a different view, but not overlap it") {
  const Jit jit("increment", [] {
    const T::Tensor X("X", {3}, T::i32), Y("Y", {3}, T::i32);
    for (auto block : T::Kernel(3)) Y(block) = X(block) + 1;
  });
  const Array memory = Device::open("interpreter").upload(std::vector{0, 0, 10, 0, 20, 0, 30}, {7}, T::i32);
  const auto every_other = [&](int offset) { return memory.view({3}, {2}, offset); };
  CHECK_THROWS_WITH(jit()(every_other(0), every_other(2)), contains("Y is written and overlaps X"));
  jit()(every_other(0), every_other(1));
  jit()(every_other(2), every_other(2));
  CHECK(memory.download<int>() == std::vector{0, 1, 11, 11, 21, 21, 31});
}

}  // namespace
}  // namespace tilejit::test
