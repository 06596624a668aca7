#include <ctime>
#include <limits>

#include "lowered.hpp"

namespace tilejit::test {
namespace {

/// Y = X through a fragment, with `between` in the middle.
void through_fragment(const std::function<void(const T::Tile&)>& between) {
  const T::Tensor X("X", {64, 64}, T::bf16), Y("Y", {64, 64}, T::bf16);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_fragment({64, 64}, T::bf16, "x");
    T::copy(X, x);
    between(x);
    T::copy(x, Y);
  }
}

Lowered lower_through_fragment(const std::function<void(const T::Tile&)>& between) {
  return {[&] { through_fragment(between); }, "sm_80"};
}

}  // namespace

TEST_CASE("elementwise work moves 16 bytes at a time and a row's sum needs only shuffles") {
  const Lowered lowered = lower_through_fragment([](const T::Tile& x) {
    const auto sum = T::alloc_fragment({64}, T::f32);
    T::reduce_sum(x, sum);
    for (auto [i, j] : T::Parallel(64, 64)) x(i, j) /= sum(i);
  });
  CHECK(lowered.outline() == "shuffle");
  CHECK(lowered.kernel().plan.shared_bytes == 0);
  CHECK(lowered.all<thread::ReadVector>().at(0).bytes == 16);
  CHECK(lowered.all<thread::WriteVector>().at(0).bytes == 16);
  CHECK(lowered.all<thread::Read>().empty());
  CHECK(lowered.all<thread::Write>().empty());
}

TEST_CASE("runs in an unaligned tensor are wide behind a test, if they stay in one row") {
  const int rows = GENERATE(1, 2);
  const Lowered lowered(
      [&] {
        const T::Tensor x("x", {64, 1001}, T::f16), y("y", {64, 1001}, T::f16);
        for (auto block : T::Kernel(32, {.threads = 32})) {
          const auto tile = T::alloc_fragment({rows, 512}, T::f16);
          T::annotate_layout(tile, {.threads = {{32, 1, 8}}, .registers = {{8, 1, 1}, {2, 1, 256}, {rows, 0, 1}}});
          T::copy(x(block * rows, -block), tile);
          T::copy(tile, y(block * rows, -block));
        }
      },
      "sm_80", 2);
  CHECK(lowered.all<thread::TestAlignment>().size() == (rows == 1 ? 2 : 0));
  REQUIRE(lowered.all<thread::ReadVector>().size() == (rows == 1 ? 1 : 0));
  if (rows == 1) CHECK(lowered.all<thread::WriteVector>().at(0).bytes == 16);
}

TEST_CASE("one thread reads for the block what other blocks update") {
  const bool updated = GENERATE(false, true);
  const Lowered lowered(
      [&] {
        const T::Tensor best("best", {1}, T::i32), out("out", {4, 128}, T::i32);
        for (auto block : T::Kernel(4)) {
          const auto seen = best(0);
          T::If(seen < block, [&] { T::fill(out(block, T::all), seen); });
          if (updated) T::atomic_max(best(0), block);
        }
      },
      "sm_80");
  const auto reads = lowered.all<thread::Read>();
  REQUIRE(reads.size() == (updated ? 2 : 1));
  CHECK((reads.back().source.buffer->space == ir::Space::shared) == updated);
}

TEST_CASE("a fragment that outgrows the registers isn't unrolled in full") {
  const Lowered lowered(
      [] {
        const T::Tensor X("X", {1024, 16}, T::f16), Y("Y", {1024, 1024}, T::f32);
        for ([[maybe_unused]] auto block : T::Kernel(1)) {
          const auto x = T::alloc_shared({1024, 16}, T::f16), y = T::alloc_fragment({1024, 1024}, T::f32);
          T::copy(X, x);
          T::gemm(x, x, y, {.transpose_b = true, .clear_accum = true});
          T::copy(y, Y);
        }
      },
      GENERATE("sm_80", "sm_90a"));
  CHECK(lowered.all<thread::Wgmma>().empty());
  CHECK_THAT(lowered.outline(), contains("{"));
}

TEST_CASE("a barrier stands only where an element changes threads") {
  const auto round_trip = [](bool reversed) {
    return lower_through_fragment([=](const T::Tile& x) {
      const auto tile = T::alloc_shared({64, 64}, T::bf16);
      T::copy(x, tile);
      for (auto [i, j] : T::Parallel(64, 64)) x(i, j) = tile(reversed ? 63 - i : i, j);
    });
  };
  CHECK(round_trip(false).outline().empty());
  CHECK(round_trip(true).outline() == "barrier");
}

TEST_CASE("loops over parts of a tensor that can't meet need no barrier") {
  const auto outline = [](const std::function<void(const std::function<void(const T::Expr&)>&, const T::Expr&)>& body) {
    const auto function = [&] {
      const T::Tensor Y("Y", {T::dynamic("n")}, T::f32);
      const auto write_from = [&](const T::Expr& first) {
        for (auto i : T::Parallel(512)) Y(first + i) = i;
      };
      for (auto block : T::Kernel(4)) body(write_from, block * 4096);
    };
    return Lowered(function, "sm_80").outline();
  };
  const auto twice = [&](int distance) {
    return outline([=](const auto& write_from, const T::Expr& start) {
      write_from(start);
      write_from(start + distance);
    });
  };
  CHECK(twice(512).empty());
  CHECK(twice(-512).empty());
  CHECK(twice(511) == "barrier");
  CHECK(twice(-511) == "barrier");
  CHECK(outline([](const auto& write_from, const T::Expr& start) {
          write_from(start);
          write_from(start / 2 + 512);
        }) == "barrier");
}

TEST_CASE("only an element that another thread holds is staged") {
  const auto shifted = [](int rows) {
    return lower_through_fragment([=](const T::Tile& x) {
      const auto y = T::alloc_fragment({64, 64}, T::bf16, "y");
      T::copy(x, y);
      for (auto [i, j] : T::Parallel(64, 64)) x(i, j) = y((i + rows) % 64, j);
    });
  };
  CHECK(shifted(16).remarks().empty());  // each thread holds every 16th row
  CHECK_THAT(shifted(1).remarks(), contains("y passes through shared memory"));
}

TEST_CASE("tiles whose lifetimes don't meet share their space") {
  const Lowered lowered = lower_through_fragment([](const T::Tile& x) {
    for (int round = 0; round < 3; ++round) {
      const auto tile = T::alloc_shared({64, 64}, T::bf16);
      T::copy(x, tile);
      for (auto [i, j] : T::Parallel(64, 64)) x(i, j) = tile(j, i);
    }
  });
  CHECK(lowered.kernel().plan.shared_bytes == 64 * 64 * 2);
}

TEST_CASE("a loop's transposed operands share their space") {
  const int depth = GENERATE(32, 256);  // turned at once, and in several iterations
  const auto function = [&] {
    const T::Tensor A("A", {64, depth}, T::i8), B("B", {depth, 128}, T::i8), C("C", {64, 128}, T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto a = T::alloc_shared({64, depth}, T::i8), b = T::alloc_shared({depth, 128}, T::i8);
      const auto c = T::alloc_fragment({64, 128}, T::i32);
      T::copy(A, a);
      T::copy(B, b);
      T::clear(c);
      for ([[maybe_unused]] auto iteration : T::Serial(16)) {
        for (int product = 0; product < 3; ++product) T::gemm(a, b, c);
      }
      T::copy(c, C);
    }
  };
  CHECK(Lowered(function, "sm_80").kernel().plan.shared_bytes == (64 + 2 * 128) * depth);
}

TEST_CASE("too much shared memory is an error that lists the tiles") {
  const auto too_large = [](const T::Tile& x) {
    const auto k = T::alloc_shared({256, 256}, T::bf16, "k"), v = T::alloc_shared({256, 256}, T::bf16, "v");
    T::clear(k);
    T::clear(v);
    for (auto [i, j] : T::Parallel(64, 64)) x(i, j) = k(i, j) + v(i, j);
  };
  const auto lower = [&] { Lowered([&] { through_fragment(too_large); }, "sm_90a"); };
  CHECK_THROWS_WITH(lower(),
                    contains("memory_test.cpp:") &&
                        contains("needs 262,144 bytes of shared memory even with one stage, and sm_90a has 232,448") &&
                        contains("k (256x256 bf16") && contains("Use smaller tiles"));
}

TEST_CASE("lowering time grows about linearly") {
  const auto seconds = [](int copies) {
    std::clock_t best = std::numeric_limits<std::clock_t>::max();
    for (int round = 0; round < 5; ++round) {
      const std::clock_t start = std::clock();
      const Lowered lowered([=] { attention(copies); }, "sm_80");
      best = std::min(best, std::clock() - start);
    }
    return static_cast<double>(best) / CLOCKS_PER_SEC;
  };
  const double one = seconds(1), ten = seconds(10);
  CAPTURE(one, ten);
  CHECK(ten < 20 * one);  // quadratic growth would give 100
}

}  // namespace tilejit::test
