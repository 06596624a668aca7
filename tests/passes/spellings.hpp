// One causal attention and one GEMM, each spelled in many equivalent ways. The tests require one schedule of them, and
// the benchmark's `spellings` suite one speed.
#pragma once
#include <functional>
#include <string>
#include <vector>

namespace tilejit::test {

struct Spelling {
  std::string name;
  std::function<void()> kernel;
};

/// They take Q, K, V and Out, each f16 [heads, n, 128].
std::vector<Spelling> attention_spellings();

/// They take A [M, K], B [K, N] and C [M, N] in f16, with at least 128 rows; then an i32 for each 64 of K, all 1.
std::vector<Spelling> gemm_spellings();

}  // namespace tilejit::test
