#include <tilejit/tilejit.h>

#include <array>
#include <memory>
#include <thread>
#include <tilejit/tilejit.hpp>

#include "jit/warmer.hpp"
#include "support/fake_cuda.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

void scale(int n, DType dtype, bool negate) {
  if (n == 13) throw 13;  // NOLINT(misc-throw-by-value-catch-by-reference): a user's function may throw anything
  const T::Tensor X("X", {n}, dtype), Y("Y", {n}, dtype);
  const T::Scalar factor("factor", T::f32);
  for (auto i : T::Kernel(n, {.threads = 32})) Y(i) = X(i) * (negate ? -factor : +factor);
}

tilejit_value integer(std::int64_t value) { return {TILEJIT_INTEGER, {.integer = value}}; }
tilejit_value text(const char* value) { return {TILEJIT_TEXT, {.text = value}}; }
tilejit_value tensor(const tilejit_tensor& value) { return {TILEJIT_TENSOR, {.tensor = &value}}; }
constexpr tilejit_value yes = {TILEJIT_BOOLEAN, {.integer = 1}};
constexpr tilejit_value two = {TILEJIT_REAL, {.real = 2}};

/// The error's text, or "ok".
std::string outcome(tilejit_status status) { return status == TILEJIT_OK ? "ok" : tilejit_last_error(); }

struct Fixture {
  Fixture() {
    static const Jit jit("scale", scale, {"n", "dtype", "negate"});
    register_kernel(jit);
    REQUIRE(create({integer(3), text("f32"), yes}) == "ok");
  }

  std::string create(const std::vector<tilejit_value>& parameters, const char* const* names = nullptr,
                     const char* kernel = "scale") {
    tilejit_function* created = nullptr;
    const tilejit_status status =
        tilejit_function_create(kernel, names, parameters.data(), parameters.size(), &created);
    function.reset(created);
    return outcome(status);
  }

  std::string launch(const std::vector<tilejit_value>& arguments) const {
    return outcome(tilejit_function_launch(function.get(), arguments.data(), arguments.size(), nullptr));
  }
  std::string launch() const { return launch({tensor(input), tensor(output), two}); }

  std::unique_ptr<tilejit_function, void (*)(tilejit_function*)> function{nullptr, tilejit_function_destroy};
  std::int64_t length = 3;
  std::array<float, 3> x = {1, 2, 3}, y = {};
  tilejit_tensor input = {"interpreter", "f32", x.data(), &length, nullptr, 1, 1};
  tilejit_tensor output = {"interpreter", "f32", y.data(), &length, nullptr, 1, 0};
};

}  // namespace

TEST_CASE_METHOD(Fixture, "C launches on strided memory of any device") {
  const std::string name = GENERATE(from_range(devices()));
  const Device device = Device::open(name);
  const Array source = device.upload(std::vector{1, 2, 3, 4, 5}, {5}, T::f32), target = device.empty({3}, T::f32);
  const std::int64_t stride = 2;
  input = {name.c_str(), "f32", source.data(), &length, &stride, 1, 1};
  output = {name.c_str(), "f32", target.data(), &length, nullptr, 1, 0};
  REQUIRE(launch() == "ok");
  CHECK(target.download<int>() == std::vector{-2, -6, -10});
}

TEST_CASE_METHOD(Fixture, "C gives parameters by name in any order") {
  const std::array names = {"negate", "n", "dtype"};
  REQUIRE(create({{TILEJIT_BOOLEAN, {.integer = 0}}, {TILEJIT_UNSIGNED, {.unsigned_integer = 3}}, text("f32")},
                 names.data()) == "ok");
  REQUIRE(launch() == "ok");
  CHECK(y == std::array<float, 3>{2, 4, 6});
}

TEST_CASE_METHOD(Fixture, "C reads the source") {
  const char* source = nullptr;
  REQUIRE(outcome(tilejit_function_source(function.get(), "sm_80", &source)) == "ok");
  CHECK_THAT(source, contains("__global__"));
  CHECK_THAT(outcome(tilejit_function_source(function.get(), "sm_1", &source)), contains("sm_1"));
}

TEST_CASE_METHOD(Fixture, "bad parameters give C an error and no function") {
  CHECK_THAT(create({}, nullptr, "scael"), contains("scael") && contains("scale"));
  CHECK(function == nullptr);
  CHECK(launch() == "the function is a null pointer.");
  CHECK(create({}, nullptr, nullptr) == "the kernel's name is a null pointer.");
  CHECK(create({integer(3), text(nullptr), yes}) == "parameter 2: its text is a null pointer.");
  CHECK_THAT(create({tensor(input), text("f32"), yes}), contains("parameter 1: it must be a number or text"));
  CHECK_THAT(create({integer(3), text("f33"), yes}), contains("f33"));
  CHECK_THAT(create({integer(13), text("f32"), yes}), contains("no std::exception"));
}

TEST_CASE_METHOD(Fixture, "bad arguments give C an error and launch nothing") {
  const auto with_output = [&](auto member, auto value) {
    tilejit_tensor changed = output;
    changed.*member = value;
    return launch({tensor(input), tensor(changed), two});
  };
  CHECK_THAT(with_output(&tilejit_tensor::dtype, "float"), contains("scale: argument Y has the dtype float, which"));
  CHECK_THAT(with_output(&tilejit_tensor::device, "tpu"), contains("scale: argument Y: ") && contains("tpu"));
  CHECK(with_output(&tilejit_tensor::shape, nullptr) == "scale: argument Y: its shape is a null pointer.");
  CHECK(with_output(&tilejit_tensor::rank, -1) == "scale: argument Y: its rank is -1.");
  CHECK_THAT(with_output(&tilejit_tensor::data, nullptr), contains("Y") && contains("null"));
  CHECK_THAT(with_output(&tilejit_tensor::read_only, 1), contains("Y"));
  CHECK_THAT(launch({tensor(input), tensor(output), text("2")}),
             contains("argument factor: it must be a number or a tensor"));
  CHECK(outcome(tilejit_function_launch(function.get(), nullptr, 3, nullptr)) ==
        "the list of values is a null pointer.");
  CHECK(y == std::array<float, 3>{});
}

TEST_CASE_METHOD(Fixture, "C reads the names of the arguments") {
  const char* name = nullptr;
  REQUIRE(outcome(tilejit_function_argument_name(function.get(), 2, &name)) == "ok");
  CHECK(name == std::string("factor"));
  CHECK(outcome(tilejit_function_argument_name(function.get(), 3, &name)) == "scale takes only 3 arguments.");
}

TEST_CASE_METHOD(Fixture, "C reads which arguments are written") {
  for (const std::size_t index : {0, 1, 2}) {
    std::int32_t written = -1;
    REQUIRE(outcome(tilejit_function_argument_is_written(function.get(), index, &written)) == "ok");
    CHECK(written == (index == 1 ? 1 : 0));
  }
}

TEST_CASE_METHOD(Fixture, "C passes a workspace") {
  static const Jit jit("through_workspace", [] {
    const T::Tensor X("X", {3}, T::f32), Y("Y", {3}, T::f32);
    const auto kept = T::alloc_global({3}, T::f32);
    for (auto i : T::Kernel(3, {.threads = 32})) kept(i) = X(i);
    for (auto i : T::Kernel(3, {.threads = 32})) Y(i) = kept(2 - i);
  });
  register_kernel(jit);
  std::vector arguments{tensor(input), tensor(output), two};
  const auto launch_with = [&](void* workspace, std::size_t bytes) {
    return tilejit_function_launch_with_workspace(function.get(), arguments.data(), arguments.size(), nullptr,
                                                  workspace, bytes);
  };
  REQUIRE(launch_with(nullptr, 0) == TILEJIT_OK);  // It needs none.
  CHECK(y == std::array<float, 3>{-2, -4, -6});

  REQUIRE(create({}, nullptr, "through_workspace") == "ok");
  arguments.pop_back();
  std::size_t bytes = 0;
  REQUIRE(outcome(tilejit_function_workspace_bytes(function.get(), arguments.data(), 2, nullptr, &bytes)) == "ok");
  REQUIRE(bytes == 256);
  alignas(256) std::array<float, 128> memory{};
  CHECK(launch_with(memory.data(), bytes - 1) == TILEJIT_WORKSPACE_TOO_SMALL);
  CHECK_THAT(tilejit_last_error(), contains("has 255 bytes, but these arguments need 256"));
  CHECK_THAT(outcome(launch_with(&memory[1], bytes)), contains("aligned to 256 bytes"));
  CHECK_THAT(outcome(launch_with(nullptr, bytes)), contains("the workspace is a null pointer"));
  CHECK(y[0] == -2);
  REQUIRE(launch_with(memory.data(), sizeof memory) == TILEJIT_OK);
  CHECK(y == std::array<float, 3>{3, 2, 1});
  CHECK(memory[1] == 2);
}

TEST_CASE_METHOD(Fixture, "parameters that C leaves out follow the GPU that holds the tensors") {
  FakeDriver driver;
  const FakeNvrtc nvrtc;
  FakeLaunch last;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { last = launch; };
  const auto kernel = [](int n, int capability) {
    const T::Tensor X("X", {n}, T::f32);
    for (auto i : T::Kernel(capability)) X(i) = 1;
  };
  static const Jit jit("by_gpu", kernel, {"n", {"capability", &GpuTraits::capability}});
  register_kernel(jit);
  const char* const name = "n";
  CHECK_THAT(create({text("three")}, &name, "by_gpu"), contains("parameter n is"));
  REQUIRE(create({integer(3)}, &name, "by_gpu") == "ok");
  output.device = nullptr;
  CHECK_THAT(launch({tensor(output)}), contains("argument X is not in GPU memory"));
  for (const auto& [ordinal, capability] : {std::pair{2, 80U}, {1, 90U}, {2, 80U}}) {
    const Array memory = Device::open("cuda:" + std::to_string(ordinal)).empty({3}, T::f32);
    output.data = memory.data();
    REQUIRE(launch({tensor(output)}) == "ok");
    CHECK(last.device == ordinal);
    CHECK(last.blocks == capability);
  }
}

TEST_CASE_METHOD(Fixture, "C launches a bundle's kernel without its source") {
  const FakeDriver driver;
  const FakeNvrtc nvrtc;
  const TemporaryFolder folder;
  const std::string path = folder.path() / "a.tjb";
  tilejit_bundle* bundle = nullptr;
  CHECK_THAT(outcome(tilejit_bundle_open(path.c_str(), &bundle)), contains(path));
  detail::Warmer warmer;
  warmer.warm({Jit("unregistered", scale, Runtime({.cache_dir = ""}))(3, T::f32, true), "sm_90a", ""});
  warmer.write_bundle(path, "");
  REQUIRE(outcome(tilejit_bundle_open(path.c_str(), &bundle)) == "ok");

  tilejit_function* created = nullptr;
  const auto from_bundle = [&](int n) {
    const std::array parameters{integer(n), text("f32"), yes};
    return outcome(tilejit_bundle_function_create(bundle, "unregistered", nullptr, parameters.data(), 3, &created));
  };
  CHECK_THAT(from_bundle(4), contains("is not in the bundle"));
  REQUIRE(from_bundle(3) == "ok");
  function.reset(created);
  tilejit_bundle_close(bundle);

  const Array source = Device::open("cuda:0").empty({3}, T::f32), target = Device::open("cuda:0").empty({3}, T::f32);
  input.device = output.device = "cuda:0";
  input.data = source.data();
  output.data = target.data();
  CHECK(launch() == "ok");
  CHECK(driver.launches == 1);
  CHECK(nvrtc.started == 1);
}

TEST_CASE("a file that is no plugin gives an error") {
  CHECK_THAT(outcome(tilejit_load_plugin("/missing/libmine.so")), contains("/missing/libmine.so"));
  CHECK_THAT(outcome(tilejit_load_plugin("libm.so.6")), contains("must define tilejit_register_kernels"));
}

TEST_CASE("each thread has its own last error") {
  REQUIRE(tilejit_load_plugin(nullptr) == TILEJIT_ERROR);
  std::thread([] { tilejit_load_plugin("/missing/libmine.so"); }).join();
  CHECK(std::string(tilejit_last_error()) == "the plugin's path is a null pointer.");
}

}  // namespace tilejit::test
