#include <ctime>
#include <tilejit/tilejit.hpp>

#include "compiler/passes/verify.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

enum class Unrolled : std::uint8_t { for_the_block, in_parallel, under_branches };

void unrolled_stores(Unrolled form, int count) {
  const T::Tensor X("X", {count * 128}, T::f32), Y("Y", {count * 128}, T::f32);
  const auto stores = [&](const T::Expr& first) {
    for (int n = 0; n < count; ++n) {
      const auto store = [&] { Y(first + n * 128) = X(first + n * 128) + 1; };
      form == Unrolled::under_branches ? void(T::If(X(n) > 0, store)) : store();
    }
  };
  for (auto block : T::Kernel(1)) {
    if (form != Unrolled::in_parallel) {
      stores(block);
    } else {
      for (auto i : T::Parallel(128)) stores(i);
    }
  }
}

TEST_CASE("unrolled stores compile in linear time") {
  const Unrolled form = GENERATE(Unrolled::for_the_block, Unrolled::in_parallel, Unrolled::under_branches);
  const auto time_for = [&](int functions, int count) {
    const std::clock_t start = std::clock();
    for (int n = 0; n < functions; ++n) Jit("unrolled", unrolled_stores)(form, count).source("sm_90a");
    return std::clock() - start;
  };
  // A statement takes twice as long once its kernel has outgrown the processor's cache, so both sizes are beyond that.
  // Quadratic time gives a ratio of 4.
  passes::verify_every_pass(false);
  CHECK(2 * time_for(1, 32000) < 5 * time_for(4, 8000));
  passes::verify_every_pass();
}

}  // namespace
}  // namespace tilejit::test
