#include <algorithm>
#include <tilejit/blocks.hpp>

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace stream_k {

namespace T = lang;
using namespace checks;

/// So tall that a band has two rows of tiles. Only each tile's first row is stored.
constexpr int tile_m = 1024;

/// A tile is one column, and its sum is that of its steps' terms. Also counts the steps that each block takes.
void add_terms(int least_steps) {
  const auto rows = T::dynamic("rows"), columns = T::dynamic("columns"), steps = T::dynamic("steps");
  const auto count = T::dynamic("blocks");
  const T::Tensor Terms("Terms", {rows, columns, steps}, T::i32), Sums("Sums", {rows, columns}, T::i32);
  const T::Tensor Loads("Loads", {count}, T::i32);
  const blocks::StreamK stream_k({.m = rows * tile_m,
                                  .n = columns,
                                  .k = steps,
                                  .tile_m = tile_m,
                                  .tile_n = 1,
                                  .tile_k = 1,
                                  .dtype = T::i32,
                                  .blocks = count,
                                  .least_steps = least_steps});
  for (const auto& part : stream_k.kernel()) {
    const auto sums = T::alloc_fragment({tile_m, 1}, T::i32);
    T::clear(sums);
    for (auto step : T::Serial(part.first_step, part.end_step)) {
      for (auto i : T::Parallel(tile_m)) sums(i, 0) += Terms(part.row / tile_m, part.column, step);
    }
    T::atomic_add(Loads(part.block), part.end_step - part.first_step);
    // Added, so that a tile that ends twice shows.
    stream_k.finish(part, sums, [&] { T::atomic_add(Sums(part.row / tile_m, part.column), sums(0, 0) + 1); });
  }
}

/// Checks the sums, and gives the blocks' steps.
std::vector<int> run(const Function& function, const Device& device, int rows, int columns, int steps, int count) {
  CAPTURE(rows, columns, steps, count);
  const Numbers terms = integers(rows * columns * steps, 1, 1000, 1);
  Numbers want(rows * columns, 1);
  for (std::size_t n = 0; n < terms.size(); ++n) want[n / steps] += terms[n];
  const Array sums = device.upload(Numbers(want.size()), {rows, columns}, T::i32);
  const Array loads = device.upload(Numbers(count), {count}, T::i32);
  function(device.upload(terms, {rows, columns, steps}, T::i32), sums, loads);
  CHECK(mismatches(sums, want) == "none");
  return loads.download<int>();
}

TEST_CASE("stream-K adds each step once and ends each tile once") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Function function = Jit("add_terms", add_terms)(1);
  for (const int count : {1, 7}) {
    for (const int steps : {0, 1, 9}) {
      for (const auto& [rows, columns] : {std::pair{0, 2}, {2, 0}, {1, 1}, {2, 2}, {3, 3}, {7, 1}, {5, 5}}) {
        run(function, device, rows, columns, steps, count);
      }
    }
  }
}

TEST_CASE("stream-K evens out the last wave") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Function function = Jit("add_terms", add_terms)(4);
  using Loads = std::vector<int>;
  CHECK(run(function, device, 2, 4, 20, 5) == Loads{32, 32, 32, 32, 32});
  CHECK(run(function, device, 1, 2, 20, 5) == Loads{10, 10, 10, 10, 0});  // cut at the same steps
  CHECK(run(function, device, 1, 1, 10, 5) == Loads{4, 4, 2, 0, 0});      // no share under least_steps
  CHECK(run(function, device, 1, 4, 10, 5) == Loads{10, 10, 10, 10, 0});  // too little to gain
}

TEST_CASE("a misused stream-K names the caller's line") {
  const auto trace = [](int tile_k, int rows, DType dtype) {
    Jit("misuse", [&] {
      const blocks::StreamK stream_k({.m = 64, .n = 64, .k = 64, .tile_m = 16, .tile_n = 16, .tile_k = tile_k});
      for (const auto& part : stream_k.kernel()) stream_k.finish(part, T::alloc_fragment({rows, 16}, dtype), [] {});
    })();
  };
  const auto at_line = contains("stream_k_test.cpp:");
  CHECK_THROWS_WITH(trace(0, 16, T::f32), at_line && contains("must be positive"));
  CHECK_THROWS_WITH(trace(16, 32, T::f32), at_line && contains("the sums are 32x16"));
  CHECK_THROWS_WITH(trace(16, 16, T::i32), at_line && contains("set the option dtype"));
}

}  // namespace stream_k
}  // namespace
}  // namespace tilejit::test
