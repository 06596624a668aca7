// The command with a cache of its own, a fake NVRTC and a small kernel.
#pragma once
#include <fmt/format.h>

#include <csignal>
#include <tilejit/tilejit.hpp>

#include "cli/run.hpp"
#include "support/fake_cuda.hpp"
#include "support/test.hpp"

namespace tilejit::test {

/// Negative lengths fail, each in its own way.
inline void fill(int N, DType dtype) {
  if (N == -1) throw Error("N is -1.");
  if (N == -2) throw N;
  if (N == -3) std::raise(SIGKILL);
  namespace T = lang;
  T::Tensor x("x", {N}, dtype);
  for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 32})) {
    for (auto i : T::Parallel(N)) x(i) = 1;
  }
}

struct Shell {
  Shell() {
    static const Jit jit("fill", fill, {"N", {"dtype", DType::f32}});
    register_kernel(jit);
  }

  CommandResult run(std::vector<std::string> words) const {
    words.insert(words.end(), {"--cache-dir", cache});
    return run_tilejit(words);
  }

  CommandResult warm(std::string_view lengths, std::vector<std::string> words = {}) const {
    write_file(manifest, fmt::format(R"({{"kernels": [{{"name": "fill", "params": {{"N": {}}}}}]}})", lengths));
    words.insert(words.begin(), {"warm", manifest});
    return run(words);
  }

  FakeNvrtc nvrtc;
  TemporaryFolder folder;
  std::string cache = folder.path() / "cache", manifest = folder.path() / "m.json", bundle = folder.path() / "m.tjb";
};

inline void check_result(const CommandResult& result, int status, const std::string& text) {
  CHECK(result.status == status);
  CHECK_THAT(result.out + result.errors, contains(text));
}

}  // namespace tilejit::test
