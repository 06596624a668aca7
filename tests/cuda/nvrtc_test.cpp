#include "compiler/nvrtc/nvrtc.hpp"

#include <thread>
#include <tilejit/error.hpp>

#include "base/environment.hpp"
#include "support/fake_cuda.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using namespace std::chrono_literals;

cuda::Cubin compile(const std::string& body = "*x += 1;") {
  return cuda::compile_cubin("extern \"C\" __global__ void k(int* x) { " + body + " }", "k", parse_target("sm_90a"));
}

TEST_CASE("NVRTC gives a cubin and ptxas's report") {
  const cuda::Cubin cubin = compile();
  CHECK(cubin.image.starts_with("\177ELF"));
  CHECK_THAT(cubin.log, contains("registers"));
  CHECK(cubin.nvrtc_version >= 12000);
  CHECK_THROWS_WITH(compile("*x = nonsense;"), contains("can't compile k for sm_90a") && contains("nonsense"));
}

TEST_CASE("NVRTC's own cache is turned off where it has one") {
  FakeNvrtc nvrtc;
  nvrtc.version = {12, 9};
  compile();
  CHECK_THAT(nvrtc.options, contains("--no-cache"));
  nvrtc.version = {12, 8};
  compile();
  CHECK_THAT(nvrtc.options, !contains("--no-cache"));
}

TEST_CASE("a few spills get a second try, which counts only if it is better") {
  const auto report = [](int first_kernel, int second_kernel = 0) {
    return fmt::format("{} bytes spill stores, 4 bytes spill loads\n{} bytes spill stores", first_kernel,
                       second_kernel);
  };
  const auto kept = [](const std::string& usual, const std::string& frugal, int compiles) {
    FakeNvrtc nvrtc;
    nvrtc.logs = {usual, frugal};
    std::string log = compile().log;
    CHECK(nvrtc.finished == compiles);
    CHECK((nvrtc.options.find("--register-usage-level") != std::string::npos) == (compiles == 2));
    return log;
  };
  CHECK(kept(report(0), report(8), 1) == report(0));
  CHECK(kept(report(0, 136), report(0), 2) == report(0));
  CHECK(kept(report(8), report(4, 4), 2) == report(8));
  CHECK(kept(report(8), report(0) + "(C7510)", 2) == report(8));
  CHECK(kept(report(4000), report(0), 1) == report(4000));
}

TEST_CASE("serialized wgmmas get two more tries, which count only if they cure that") {
  const auto kept = [](const std::vector<std::string>& logs, int compiles) {
    FakeNvrtc nvrtc;
    nvrtc.logs = {logs.begin(), logs.end()};
    std::string log = compile().log;
    CHECK(nvrtc.finished == compiles);
    CHECK((nvrtc.options.find("TJ_HIDE_ZEROS") != std::string::npos) == (compiles == 3));
    return log;
  };
  CHECK(kept({"(C7511)", "second"}, 2) == "second");
  CHECK(kept({"(C7517)", "(C7517)", "third"}, 3) == "third");
  CHECK(kept({"(C7512)", "(C7514)", "(C7517)"}, 3) == "(C7512)");
}

TEST_CASE("a failure of NVRTC 12.0 names the oldest version that is supported") {
  FakeNvrtc nvrtc;
  nvrtc.version = {12, 0};
  nvrtc.failures = 1;
  CHECK_THROWS_WITH(compile(), contains("Install NVRTC 12.1 or later."));
}

TEST_CASE("a missing NVRTC is explained") {
  const ScopedVariable absent("TILEJIT_NVRTC", "/absent/libnvrtc.so");
  CHECK_THROWS_WITH(cuda::load_nvrtc(), contains("can't load NVRTC from TILEJIT_NVRTC (/absent/libnvrtc.so"));
  const ScopedVariable wrong("TILEJIT_NVRTC", "libc.so.6");
  CHECK_THROWS_WITH(cuda::load_nvrtc(), contains("has no nvrtcVersion"));
}

TEST_CASE("a fork waits for compiles") {
  FakeNvrtc nvrtc;
  nvrtc.delay = 100ms;
  const std::jthread compiler([] { compile(); });
  while (nvrtc.started == 0) std::this_thread::yield();
  CHECK(succeeded(start_child([&] { return nvrtc.finished == 1 && !compile().image.empty(); })));
  CHECK_FALSE(compile().image.empty());
}

TEST_CASE("child: return from main while compiling", "[.]") {
  cuda::replace_nvrtc(nullptr);            // The tests' cache would leave it idle.
  static const std::jthread compiler([] {  // Joined after NVRTC's statics, which are made later, have died.
    try {
      for (;;) compile();
    } catch (const Error& error) {
      if (!std::string_view(error.what()).ends_with("the process is exiting.")) std::abort();
    }
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(environment("DELAY_MS"))));
  CHECK(compiler.joinable());
}

TEST_CASE("a process may exit during a compile") {
  for (int run = 0; run < 50; ++run) {
    const ScopedVariable delay("DELAY_MS", std::to_string(2 * run).c_str());
    REQUIRE(passes_in_new_process("child: return from main while compiling"));
  }
}

}  // namespace
}  // namespace tilejit::test
