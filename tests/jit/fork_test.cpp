#include <thread>

#include "base/log.hpp"
#include "jit/kernels.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("a child that is forked while other threads use tilejit inherits no lock") {
  static const Jit registered("forked_increment", increment);
  const Runtime runtime({.cache_dir = ""});
  const LogCapture quiet;
  const std::array<std::function<void()>, 6> calls{[] { register_kernel(registered); },
                                                   [] { find_kernel("forked_increment"); },
                                                   [] { Device::open("sim:sm_80"); },
                                                   [&] { runtime.options(); },
                                                   [&] { runtime.configure({.cache_dir = ""}); },
                                                   [] { log(LogLevel::warning, "busy"); }};
  set_log_handler([](LogLevel /*level*/, std::string_view /*message*/) {});
  for (const auto& call : calls) {
    call();
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) call();
    });
    for (int child = 0; child < 30; ++child) REQUIRE(succeeded(start_child([&] { return call(), true; })));
  }
}

}  // namespace
}  // namespace tilejit::test
