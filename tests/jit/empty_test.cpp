// Calls with nothing to do, and results that a kernel leaves unwritten.
#include <tilejit/bundle.hpp>

#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "support/fake_cuda.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using enum DType;

/// Copies the tokens to the start of a cache, which is never empty.
void append_tokens() {
  const auto count = T::dynamic("count");
  T::Tensor tokens("tokens", {count}, f32), cache("cache", {4}, f32);
  for (auto i : T::Kernel(count)) cache(i) = tokens(i);
}

void count_tokens() {
  const auto count = T::dynamic("count");
  T::Tensor tokens("tokens", {count}, f32), total("total", {4}, f32);
  for (auto i : T::Kernel(4)) total(i) = T::cast(f32, count) + 1;
}

TEST_CASE("an empty batch needs no code in a sealed runtime") {
  const FakeDriver driver;
  const Device device = Device::open(GENERATE("cuda:0", "sim:sm_90a"));
  const Runtime sealed({.cache_dir = "", .target = "", .sealed = true});
  const Array none = device.empty({0}, f32), cache = device.empty({4}, f32), weight = device.empty({256, 256}, f16);
  const Jit scale("affine", affine, sealed);
  scale(2)(none, none, 1);
  scale(2).tuned()(none, none, 1);
  scale.with_fallback(scale(1))(3)(none, none, 1);
  wait_for_background();
  Jit("append", append_tokens, sealed)()(none, cache);
  CHECK(matmul_of(Jit("matmul", matmul, sealed), 0, 256, 256).apply(device.empty({0, 256}, f16), weight)[0].size() ==
        0);
  CHECK(driver.launches == 0);
  CHECK_THROWS_WITH(scale(2)(none, cache, 1), contains("argument Y has shape [4]"));
}

TEST_CASE("an empty batch needs no code from a bundle") {
  const FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const Runtime runtime({.cache_dir = ""});
  const Jit append("append", append_tokens, runtime);
  detail::Warmer warmer;
  warmer.warm({append(), "sm_90a"});
  warmer.write_bundle(folder.path() / "bundle", "");
  const Device device = Device::open("cuda:0");
  const Function bundled = Bundle(folder.path() / "bundle").kernel("append")();
  for (const int count : {0, 3}) {
    bundled(device.empty({count}, f32), device.empty({4}, f32));
    CHECK(driver.launches == (count > 0 ? 1 : 0));
  }
}

TEST_CASE("a kernel that has work to do on empty input runs") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  CHECK(Jit("count", count_tokens)().apply(device.empty({0}, f32))[0].download<int>() == std::vector{1, 1, 1, 1});
}

TEST_CASE("apply gives zeros where the kernel writes nothing") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Function append = Jit("append", append_tokens)();
  for (const std::vector<int>& tokens : {std::vector{5, 6, 7, 8}, {9}, {}}) {
    std::vector<int> expected = tokens;
    expected.resize(4);
    CHECK(append.apply(device.upload(tokens, {std::ssize(tokens)}, f32))[0].download<int>() == expected);
  }
}

}  // namespace
}  // namespace tilejit::test
