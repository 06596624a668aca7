// Launches that would give wrong results, and so must not start.
#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

void mirror(bool is_declared) {
  const T::Tensor X("X", {64}, T::f32), Y("Y", {64}, T::f32, {.in_place = is_declared});
  for (auto i : T::Kernel(64)) Y(i) = X(63 - i);
}

TEST_CASE("cached and bundled code is refused in place too, and warming passes over it") {
  FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const std::string cache = folder.path() / "cache", path = folder.path() / "a.bundle";
  int launches = 0;
  driver.on_launch = [&](const FakeLaunch& /*launch*/, void** /*parameters*/) { ++launches; };
  const Array x = Device::open("cuda:0").empty({64}, T::f32), y = x.device().empty({64}, T::f32);
  const auto warm = [&](bool is_declared) {
    const Jit jit("mirror", mirror, Runtime({.cache_dir = cache}));
    detail::Warmer warmer;
    for (const char* variant : {"", "16,16+same0"}) {
      warmer.warm({jit(is_declared), "sm_90a", variant});
      warmer.check({jit(is_declared), "sm_90a", variant});
    }
    warmer.write_bundle(path, "");
  };
  const auto sealed = [&] { return Runtime({.cache_dir = cache, .target = "", .bundle = path, .sealed = true}); };

  const LogCapture log;
  warm(false);
  CHECK(nvrtc.started == 1);
  REQUIRE_FALSE(log.warnings.empty());
  CHECK_THAT(log.warnings[0], contains("{.in_place = true}"));
  const Function by_name = Bundle(path).kernel("mirror")(false);
  by_name(x, y);
  CHECK_THROWS_WITH(by_name(x, x), contains("16+same0"));

  // The declaration changes no code, so these hold the very cubin that is asked for.
  warm(true);
  CHECK_THROWS_WITH(Jit("mirror", mirror, Runtime({.cache_dir = cache, .target = ""}))(false)(x, x),
                    contains("same view"));
  CHECK_THROWS_WITH(Jit("mirror", mirror, sealed())(false)(x, x), contains("same view"));
  Jit("mirror", mirror, sealed())(true)(x, x);
  CHECK(launches == 2);
}

TEST_CASE("the workspace may not overlap an argument") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array memory = device.upload(std::vector<float>(256, 1), {256}, T::f32);
  const auto part = [&](int first) { return memory.view({64}, {1}, first); };
  const Function function = Jit("reverse", double_and_reverse)();
  CHECK_THROWS_WITH(function.with_workspace(part(0))(part(63), part(128)), contains("X overlaps the workspace"));
  CHECK_THROWS_WITH(function.with_workspace(part(128))(part(0), part(65)), contains("Y overlaps the workspace"));
  CHECK(memory.download<float>() == std::vector<float>(256, 1));
  function.with_workspace(part(64))(part(0), part(128));
  CHECK(memory.download<float>()[128] == 2);
}

TEST_CASE("the CPU devices report a captured variable that has changed") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_80"));
  float alpha = 2;
  const Jit jit("scale", [&](int n) {
    const T::Tensor Y("Y", {n}, T::f32);
    for (auto i : T::Kernel(n)) Y(i) = alpha;
  });
  const Function function = jit(1).on(device);
  CHECK(function.apply()[0].download<float>()[0] == 2);
  alpha = 3;
  CHECK(function.apply()[0].download<float>()[0] == 2);  // Its captures need not even be alive.
  CHECK_THROWS(jit(1));
  CHECK_THROWS_WITH(jit(1), contains("scale(1) depends on something that has changed") && contains("then: Y[bx] = 2") &&
                                contains("now:  Y[bx] = 3"));
  CHECK(jit(2).on(device).apply()[0].download<float>()[0] == 3);
  alpha = 2;
  CHECK(jit(1).on(device).apply()[0].download<float>()[0] == 2);
}

TEST_CASE("a float parameter that overflows is refused") {
  const Jit jit("scale", [](float /*factor*/) { increment(); }, {"factor"});
  CHECK_THROWS_WITH(jit(1e40), "scale: parameter factor is 1e+40, but must be a number that fits in f32.");
  CHECK_THROWS_WITH(jit.specialize(std::vector<ParameterValue>{-1e39}), contains("fits in f32"));
  CHECK_NOTHROW(jit(3e38));
  CHECK_NOTHROW(jit(std::numeric_limits<double>::infinity()));
}

}  // namespace
}  // namespace tilejit::test
