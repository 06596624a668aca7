// Stored code on a machine unlike the one that made it: another driver, another NVRTC, less shared memory.
#include "compiler/nvrtc/nvrtc.hpp"
#include "jit/kernels.hpp"
#include "jit/warmer.hpp"
#include "support/fake_cuda.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

/// Gives the fake driver another version, and its GPUs another compute capability.
template <int Version, int Capability>
Device open_unlike_machine() {
  static const cuda::Driver usual = cuda::driver();
  static const cuda::Driver unlike = [] {
    cuda::Driver table = usual;
    table.version = [](int* version) { return *version = Version, cuda::Status::success; };
    table.device_attribute = [](int* value, cuda::DeviceAttribute which, int device) {
      const cuda::Status status = usual.device_attribute(value, which, device);
      if (which == cuda::DeviceAttribute::capability_major) *value = Capability / 10;
      if (which == cuda::DeviceAttribute::capability_minor) *value = Capability % 10;
      return status;
    };
    return table;
  }();
  cuda::replace_driver(&unlike);
  return Device::open("cuda:0");
}

struct Machines {
  /// Launches as a new process would.
  Stats launch(Device device, RuntimeOptions options = {}) const {
    options.cache_dir = folder.path();
    const Runtime runtime(options);
    Jit("increment", increment, runtime)()(device.empty({128}, DType::f32));
    return runtime.stats();
  }

  /// 32 KiB for each stage.
  static Function staged(const Jit& jit, int stages) {
    return jit(128, 128, 1024, 128, 128, 64, stages, 256, DType::f16);
  }

  void bundle_staged(const std::vector<std::pair<const char*, int>>& codes) const {
    const Jit jit("matmul", matmul, Runtime({.cache_dir = ""}));
    detail::Warmer warmer;
    for (const auto& [target, stages] : codes) warmer.warm({staged(jit, stages), target});
    warmer.write_bundle(bundle, "");
  }

  FakeDriver driver;
  FakeNvrtc nvrtc;
  TemporaryFolder folder;
  std::string bundle = folder.path() / "a.tjb";
  ScopedVariable no_choice{"TILEJIT_NVRTC", nullptr};
};

TEST_CASE_METHOD(Machines, "a cached entry gives way to the NVRTC that the user has chosen") {
  const Device device = Device::open("cuda:0");
  launch(device);
  nvrtc.version = {12, 8};
  CHECK(launch(device).compiles == 0);
  const ScopedVariable choice("TILEJIT_NVRTC", "the fake");
  CHECK(launch(device, {.sealed = true}).compiles == 0);
  CHECK(launch(device).compiles == 1);
  CHECK(launch(device).disk_hits == 1);
}

TEST_CASE_METHOD(Machines, "stored code that the driver can't load is compiled again, or refused with the reason") {
  detail::Warmer warmer;
  warmer.warm({Jit("increment", increment, Runtime({.cache_dir = folder.path()}))(), "sm_90a"});
  warmer.write_bundle(bundle, "");
  const Device old = open_unlike_machine<12040, 90>();
  const auto reason = contains("NVRTC 13.0 compiled it, and this driver supports CUDA 12.4");
  CHECK_THROWS_WITH(launch(old), reason);
  CHECK_THROWS_WITH(warmer.check({Jit("increment", increment, Runtime({.cache_dir = folder.path()}))(), "sm_90a"}),
                    contains("driver can't load the code of NVRTC 13.0"));
  CHECK(nvrtc.started == 1);

  nvrtc.version = {12, 8};
  CHECK_THROWS_WITH(launch(old, {.sealed = true}), reason);
  CHECK_THROWS_WITH(Bundle(bundle).preload(old), reason);
  const LogCapture log;
  CHECK(launch(old, {.bundle = GENERATE(true, false) ? bundle : ""}).compiles == 1);
  CHECK(launch(old).disk_hits == 1);
}

template <int Major>
constexpr cuda::Nvrtc nvrtc_of{.version = [](int* major, int* minor) { return *major = Major, *minor = 0; }};

TEST_CASE_METHOD(Machines, "the first NVRTC that suits the driver is chosen") {
  const auto chosen = [](const std::vector<std::string>& files) {
    const auto nvrtc_in = [](const std::string& file) {
      return file == "absent" ? std::nullopt : std::optional(file == "13" ? nvrtc_of<13> : nvrtc_of<12>);
    };
    return cuda::version_of(cuda::choose_nvrtc(files, nvrtc_in).value());
  };
  CHECK(chosen({"absent", "13", "12"}) == 13000);
  open_unlike_machine<12040, 90>();
  CHECK(chosen({"13", "absent", "12"}) == 12000);
  CHECK(chosen({"13", "absent"}) == 13000);
}

TEST_CASE_METHOD(Machines, "a GPU takes only the bundled code that fits its shared memory") {
  const Device a10 = open_unlike_machine<13000, 86>();
  const Array a = a10.empty({128, 1024}, DType::f16), b = a10.empty({1024, 128}, DType::f16);
  const auto multiply = [&](int stages) { staged(Bundle(bundle).kernel("matmul"), stages).apply(a, b); };
  const auto reason = contains("sm_80 needs 131,072 bytes of shared memory, and an sm_86 GPU has 101,376");

  bundle_staged({{"sm_80", 4}, {"sm_86", 4}, {"sm_80", 2}});
  CHECK(Bundle(bundle).preload(a10) == 2);
  for (const int stages : {2, 4}) multiply(stages);
  CHECK(driver.launches == 2);
  CHECK_THROWS_WITH(Bundle(bundle).preload(open_unlike_machine<13000, 87>()), contains("add sm_87"));

  bundle_staged({{"sm_80", 4}, {"sm_80", 2}});
  CHECK_THROWS_WITH(Bundle(bundle).preload(a10), reason);
  CHECK_THROWS_WITH(multiply(4), contains("is not in the bundle") && reason);
  const Jit forced("matmul", matmul, Runtime({.cache_dir = "", .target = "sm_80"}));
  CHECK_THROWS_WITH(staged(forced, 4).apply(a, b), reason);
}

}  // namespace
}  // namespace tilejit::test
