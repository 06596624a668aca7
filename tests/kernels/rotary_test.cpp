// Models' own formulas are in tests/pytorch.
#include <numeric>
#include <tilejit/kernels/rotary.hpp>

#include "kernels/reference.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

TEST_CASE("a quarter turn swaps each pair, and only tokens with a slot reach the cache") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const bool interleaved = GENERATE(false, true);
  Floats values(2 * 3 * 6);  // two tokens, each with a head of q, of k and of v
  std::iota(values.begin(), values.end(), 0);
  const Array qkv = device.upload(values, {2, 3, 6}, bf16);
  const auto head = [&](int index) { return TensorView(qkv).part(index * 12, bf16, {2, 1, 6}, qkv.strides()); };
  const Array k_cache = unwritten(device, {2, 1, 1, 6}, bf16), v_cache = unwritten(device, k_cache.shape(), bf16);
  const auto append_at = [&](int slot) {
    kernels::RotateAndAppend()({head(0), head(1), device.upload(Floats{1, 1, 0, 0, 0, 0, 1, 1}, {2, 4}, f16),
                                device.upload(std::vector{1, 0}, {2}, i64),
                                device.upload(std::vector{slot, -1}, {2}, i32), k_cache, head(2), v_cache},
                               {.interleaved = interleaved, .rotary_start = 1});
  };
  append_at(1);
  const Floats turned =
      interleaved ? Floats{0, -2, 1, -4, 3, 5, 6, -8, 7, -10, 9, 11} : Floats{0, -3, -4, 1, 2, 5, 6, -9, -10, 7, 8, 11};
  std::ranges::copy(turned, values.begin());
  CHECK(qkv.download<float>() == values);
  for (const auto& [cache, first] : {std::pair(k_cache, 6), {v_cache, 12}}) {
    Floats pages(6, sentinel);
    pages.insert(pages.end(), values.begin() + first, values.begin() + first + 6);
    CHECK(cache.download<float>() == pages);
  }
  if (!device.is_gpu()) CHECK_THROWS_WITH(append_at(2), contains("a slot lies outside k_cache"));
}

}  // namespace
}  // namespace tilejit::test
