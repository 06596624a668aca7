// Short loops over a ring are unrolled by its slots.
#include <tilejit/tilejit.hpp>

#include "lowered.hpp"

namespace tilejit::test {
namespace {

constexpr int tile_count = 5, step_count = 9, row_length = 256;

/// Tile t adds up the products of rows 1 to `Counts(t)`, so that it may start and end at any slot.
void ragged_sums(int stages) {
  const T::Tensor X("X", {tile_count, step_count, row_length}, T::f32), Y("Y", {step_count, row_length}, T::f32),
      Counts("Counts", {tile_count}, T::i32);
  const T::Tensor Sums("Sums", {tile_count, row_length}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({row_length}, T::f32, "x"), y = T::alloc_shared({row_length}, T::f32, "y");
    const auto sum = T::alloc_fragment({row_length}, T::f32, "sum");
    for (auto tile : T::Serial(tile_count)) {
      T::clear(sum);
      for (auto k : T::Pipelined(1, Counts(tile) + 1, {.num_stages = stages})) {
        T::copy(X(tile, k, 0), x);
        for (auto i : T::Parallel(row_length)) sum(i) += x(i) * T::cast(T::f32, k);
        T::copy(Y(k, 0), y);
        for (auto i : T::Parallel(row_length)) sum(i) += y(i);
      }
      T::copy(sum, Sums(tile, 0));
    }
  }
}

}  // namespace

TEST_CASE("a short loop runs in whole laps of its rings where it can, from any slot") {
  const int stages = GENERATE(2, 3);
  const Device device = Device::open(GENERATE(from_range(devices())));
  CAPTURE(stages, device.name());
  const Function function = Jit("ragged_sums", ragged_sums, {"stages"})(stages);
  CHECK_THAT(function.source("sm_90a"), contains(fmt::format("place < {}", stages)));

  const std::vector<int> counts{7, -3, 1, 8, 2};
  std::vector<float> expected;
  for (const int count : counts)
    expected.insert(expected.end(), row_length, count > 0 ? count * (count + 1) / 2 + 2 * count : 0);
  const Array x = device.upload(std::vector<float>(tile_count * step_count * row_length, 1),
                                {tile_count, step_count, row_length}, T::f32);
  const Array y = device.upload(std::vector<float>(step_count * row_length, 2), {step_count, row_length}, T::f32);
  CHECK(function.apply(x, y, device.upload(counts, {tile_count}, T::i32))[0].download<float>() == expected);
}

}  // namespace tilejit::test
