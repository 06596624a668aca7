#include "explain/explained.hpp"

namespace tilejit::test {
namespace {

void add_shared_tile() {
  const T::Tensor X("X", {64, 64}, T::f32), Sums("Sums", {64, 64}, T::f32);
  const auto x = T::alloc_shared({64, 64}, T::f32, "x");
  T::copy(X, x);
  T::atomic_add(Sums, x);
}

}  // namespace

TEST_CASE("only a target without TMA is said to have none") {
  CHECK_THAT(explained(128, add_shared_tile, "sm_90"), contains("sm_90 has no TMA"));
  CHECK_THAT(explained(128, add_shared_tile, "sm_100"), !contains("has no TMA"));
}

TEST_CASE("an addition shows the instruction that its target has for it") {
  CHECK_THAT(explained(128, add_shared_tile), contains("TMA reduce from x"));
  CHECK_THAT(explained(128, add_shared_tile, "sm_90"), contains("atom.global on Sums, 16 bytes a thread"));
  CHECK_THAT(explained(128, add_shared_tile, "sm_80"), contains("atom.global on Sums, 4 bytes a thread"));
}

}  // namespace tilejit::test
