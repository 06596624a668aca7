// Loops with the same dependences get the same schedule.
#include <cmath>
#include <random>

#include "attention_backward.hpp"
#include "mla_decode.hpp"
#include "passes/lowered.hpp"
#include "passes/spellings.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("no wgmma is in flight when the next one clears its sums") {
  const Lowered lowered(
      [] {
        const T::Tensor X("X", {64, 512}, T::f16), Y("Y", {64, 64}, T::f32);
        for ([[maybe_unused]] auto block : T::Kernel(1)) {
          const auto x = T::alloc_shared({64, 64}, T::f16), y = T::alloc_fragment({64, 64}, T::f32);
          for (auto k : T::Pipelined(8, {.num_stages = 3})) {
            T::copy(X(0, 64 * k), x);
            T::gemm(x, x, y, {.clear_accum = true});
          }
          T::copy(y, Y);
        }
      },
      "sm_90a");
  CHECK_THAT(lowered.steady_outline(), contains("wait0") && !contains("wait1"));
}

TEST_CASE("every spelling of attention overlaps its softmax with P@V") {
  const int lesson_cycles = Lowered(attention_spellings().front().kernel, "sm_90a").cycles();
  for (const auto& [name, kernel] : attention_spellings()) {
    CAPTURE(name);
    const Lowered lowered(kernel, "sm_90a");
    CHECK(lowered.steady_outline() == "full wgmma full wgmma wait1 release shuffle wait0 release");
    CHECK(lowered.cycles() == Approx(lesson_cycles).epsilon(0.01));
    CHECK(lowered.all<thread::AsyncCopy>().empty());
    CHECK(lowered.remarks().empty());
  }
}

TEST_CASE("every spelling of a GEMM loads by TMA and keeps a wgmma in flight") {
  for (const auto& [name, kernel] : gemm_spellings()) {
    CAPTURE(name);
    const Lowered lowered(kernel, "sm_90a");
    CHECK_THAT(lowered.steady_outline(), contains("full wgmma wait") && !contains("wait0") && !contains("barrier"));
    CHECK(lowered.all<thread::AsyncCopy>().empty());
    CHECK_FALSE(lowered.all<thread::TmaStore>().empty());
    CHECK(lowered.remarks().empty());
  }
}

/// Eighths from -3/8 to 3/8.
std::vector<float> small_values(int count, unsigned seed) {
  std::minstd_rand engine(seed);
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<float>(engine() % 7) - 3) / 8;
  return values;
}

TEST_CASE("every spelling of a GEMM gives the product") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int m = 130, n = 24, k = 328;
  const std::vector<float> a = small_values(m * k, 1), b = small_values(k * n, 2);
  std::vector<float> want(std::size_t{m} * n);
  for (int at = 0; at < m * n; ++at) {
    for (int step = 0; step < k; ++step) want[at] += a[at / n * k + step] * b[step * n + at % n];
  }
  const Array A = device.upload(a, {m, k}, T::f16), B = device.upload(b, {k, n}, T::f16);
  const Array Mask = device.upload(std::vector(6, 1), {6}, T::i32);
  for (const auto& [name, kernel] : gemm_spellings()) {
    CAPTURE(name);
    const Array C = device.upload(std::vector<float>(want.size(), NAN), {m, n}, T::f16);
    Jit(name, kernel)()(A, B, C, Mask);
    CHECK(C.download<float>() == want);
  }
}

TEST_CASE("every spelling of attention gives the weighted mean") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int n = 140, size = 128;
  const std::vector<float> q = small_values(n * size, 1), k = small_values(n * size, 2), v = small_values(n * size, 3);
  std::vector<double> want(q.size());
  for (int row = 0; row < n; ++row) {
    double sum = 0;
    for (int key = 0; key <= row; ++key) {
      const double score = std::inner_product(&q[row * size], &q[row * size] + size, &k[key * size], 0.0);
      const double weight = std::exp(score / std::sqrt(size));
      sum += weight;
      for (int j = 0; j < size; ++j) want[row * size + j] += weight * v[key * size + j];
    }
    for (int j = 0; j < size; ++j) want[row * size + j] /= sum;
  }
  const auto upload = [&](const std::vector<float>& values) { return device.upload(values, {1, n, size}, T::f16); };
  for (const auto& [name, kernel] : attention_spellings()) {
    CAPTURE(name);
    const auto out = Jit(name, kernel)().apply(upload(q), upload(k), upload(v))[0].download<double>();
    CHECK(std::ranges::equal(out, want, [](double ours, double exact) { return std::abs(ours - exact) < 5e-4; }));
  }
}

/// Two chains, each a GEMM, its exponentials and a second GEMM; and a sum of the tiles. `order` says which chain takes
/// its next step, and 2 is the sum.
void two_chains(const std::vector<int>& order) {
  const T::Tensor X("X", {1024, 64}, T::f16), Y("Y", {3, 64, 64}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto square = [](DType dtype) { return T::alloc_fragment({64, 64}, dtype); };
    const auto x = T::alloc_shared({64, 64}, T::f16), total = square(T::f32);
    const std::array scores{square(T::f32), square(T::f32)}, weights{square(T::f16), square(T::f16)};
    const std::array sums{square(T::f32), square(T::f32)};
    for (const auto& tile : {total, sums[0], sums[1]}) T::clear(tile);
    for (auto k : T::Pipelined(16, {.num_stages = 3})) {
      T::copy(X(64 * k, 0), x);
      std::array<int, 3> steps{};
      for (const int chain : order) {
        const int step = steps.at(chain)++;
        if (chain == 2) {
          for (auto [i, j] : T::Parallel(64, 64)) total(i, j) += x(i, j);
        } else if (step == 0) {
          T::gemm(x, x, scores.at(chain), {.transpose_b = chain == 0, .clear_accum = true});
        } else if (step == 1) {
          for (auto [i, j] : T::Parallel(64, 64)) weights.at(chain)(i, j) = T::exp2(scores.at(chain)(i, j));
        } else {
          T::gemm(weights.at(chain), x, sums.at(chain));
        }
      }
    }
    T::copy(sums[0], Y(0, 0, 0)), T::copy(sums[1], Y(1, 0, 0)), T::copy(total, Y(2, 0, 0));
  }
}

TEST_CASE("every order of independent statements gets as fast a schedule") {
  std::vector order{0, 0, 0, 1, 1, 1, 2};
  std::vector<int> cycles;
  do {
    cycles.push_back(Lowered([&] { two_chains(order); }, "sm_90a").cycles());
  } while (std::ranges::next_permutation(order).found);
  const auto [best, worst] = std::ranges::minmax(cycles);
  CHECK(best > 0);
  CHECK(worst <= best * 1.02);  // the margin by which the written order wins a tie
}

TEST_CASE("attention backward adds dQ beside two GEMMs, and meets for dS's tile beside the other two") {
  const Lowered lowered([] { attention_backward::kernel(128, false); }, "sm_90a", 16, 1);
  CHECK(lowered.steady_outline() ==
        "full wgmma full wgmma barrier wait1 full release "  // S, dP, exp
        "full wait0 release barrier "                        // dS
        "wgmma wait2 shuffle store wait0 release"            // dQ, dV and dK, add dQ
  );
  CHECK(lowered.remarks().empty());
}

TEST_CASE("one warpgroup takes all of MLA's scores, and both take half of its values") {
  const Lowered lowered([] { mla_decode::kernel(128, 1); }, "sm_90a");
  std::vector<int> widths;
  for (const thread::Wgmma& wgmma : lowered.all<thread::Wgmma>()) widths.push_back(wgmma.n);
  CHECK(widths == std::vector{64, 256, 256});
  CHECK_THAT(lowered.outline(), contains("{ full barrier wgmma barrier wait0 shuffle barrier wgmma wait0 release }") &&
                                    contains("{ full barrier wait0 barrier wgmma wait0 release }"));
}

TEST_CASE("scores stay split where one warpgroup has no registers for them") {
  const auto widest_scores = [](int threads) {
    const auto kernel = [=] {
      const T::Tensor Y("Y", {64, 512}, T::f32);
      for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = threads})) {
        const auto q = T::alloc_shared({64, 64}, T::f16), v = T::alloc_shared({64, 512}, T::f16);
        const auto x = T::alloc_fragment({64, 64}, T::f32), mix = T::alloc_fragment({64, 512}, T::f32);
        const auto top = T::alloc_fragment({64}, T::f32);
        T::gemm(q, q, x, {.transpose_b = true, .clear_accum = true});
        T::reduce_max(x, top);
        for (auto [i, j] : T::Parallel(64, 512)) mix(i, j) = top(i);
        T::gemm(q, v, mix);
        T::copy(mix, Y);
      }
    };
    return Lowered(kernel, "sm_90a").all<thread::Wgmma>().front().n;
  };
  CHECK(widest_scores(256) == 64);
  CHECK(widest_scores(512) == 16);
}

/// A 128 x 256 GEMM, with `extra` at the end of each iteration and `finish` after the last.
Lowered gemm_with_more(const std::function<void(const T::Tensor&, const T::Tile& c, const T::Expr& k)>& extra,
                       const std::function<void(const T::Tensor&, const T::Tile& c)>& finish) {
  const auto kernel = [&] {
    const T::Tensor A("A", {1024, 1024}, T::f16), C("C", {2048, 256}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 256})) {
      const auto a = T::alloc_shared({128, 64}, T::f16), b = T::alloc_shared({64, 256}, T::f16);
      const auto c = T::alloc_fragment({128, 256}, T::f32);
      T::clear(c);
      for (auto k : T::Pipelined(16, {.num_stages = 4}))
        T::copy(A(0, 64 * k), a), T::copy(A(64 * k, 0), b), T::gemm(a, b, c), extra(A, c, k);
      finish(C, c);
    }
  };
  return {kernel, "sm_90a"};
}

TEST_CASE("an epilogue goes by TMA only if its values have registers to go to") {
  const bool is_read_again = GENERATE(false, true);
  const Lowered lowered = gemm_with_more([](auto&, auto&, auto&) {},
                                         [&](auto& C, auto& c) {
                                           for (auto [i, j] : T::Parallel(128, 256)) C(i, j) = T::sigmoid(c(i, j));
                                           if (is_read_again)
                                             T::copy(c, T::Tensor("Raw", {128, 256}, T::f32), {.tma = false});
                                         });
  CHECK(lowered.all<thread::TmaStore>().empty() == is_read_again);
}

TEST_CASE("an inner loop takes no stages from a loop that has loads of its own") {
  const auto with_inner_loop = [](auto& A, auto& c, auto& k) {
    const auto extra = T::alloc_shared({128, 64}, T::f16);
    for (auto part : T::Serial(k)) {
      T::copy(A(128, 64 * part), extra);
      for (auto [i, j] : T::Parallel(128, 256)) c(i, j) += extra(i, j % 64);
    }
  };
  CHECK_THAT(gemm_with_more(with_inner_loop, [](auto& C, auto& c) { T::copy(c, C(0, 0)); }).remarks(),
             !contains("shared memory holds"));
}

TEST_CASE("a GEMM whose warpgroups share a panel of b gets narrower panels, and so wgmma") {
  const Lowered lowered([] { gemm({.m = 64, .n = 64}); }, "sm_90a");
  CHECK(lowered.steady_outline() == "full wgmma wait1 release");
  CHECK(lowered.remarks().empty());
}

TEST_CASE("ptxas keeps a wgmma in flight, whatever is known of the loop's bounds") {
  enum class Loop { triangle, remainder, without_loads };
  const Loop loop = GENERATE(Loop::triangle, Loop::remainder, Loop::without_loads);
  const auto kernel = [=] {
    const T::Tensor X("X", {1024, 64}, T::f16), Y("Y", {1024, 64}, T::f32);
    const T::Scalar count("count", T::i32);
    for (auto block : T::Kernel(count)) {
      const auto a = T::alloc_shared({64, 64}, T::f16), b = T::alloc_shared({64, 64}, T::f16);
      const auto c = T::alloc_fragment({64, 64}, T::f32);
      T::copy(X(0, 0), a), T::clear(c);
      if (loop == Loop::without_loads) {
        for ([[maybe_unused]] auto k : T::Serial(count)) T::gemm(a, a, c);
      } else {
        for (auto k : T::Pipelined(loop == Loop::triangle ? block + 1 : 3 - block % 3))
          T::copy(X(64 * k, 0), b), T::gemm(a, b, c);
      }
      T::copy(c, Y(64 * block, 0));
    }
  };
  CHECK_THAT(Jit("in_flight", kernel)().compile_log("sm_90a"), !contains("C75"));
}

TEST_CASE("ptxas adds no wait for a guarded GEMM's zeros, nor for a result that a later loop overwrites") {
  const bool overwrites = GENERATE(false, true);
  const auto kernel = [=] {
    const T::Tensor X("X", {1024, 64}, T::f16), Y("Y", {128, 64}, T::f32);
    const T::Scalar count("count", T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      const auto a = T::alloc_shared({64, 64}, T::f16, "a"), b = T::alloc_shared({64, 64}, T::f16, "b");
      const auto c = T::alloc_fragment({64, 64}, T::f32), d = T::alloc_fragment({64, 64}, T::f32);
      T::clear(c), T::clear(d);
      for (auto k : T::Pipelined(1)) {
        T::If(count > 0, [&] {
          T::copy(X(64 * k, 0), a), T::gemm(a, a, c);
          T::copy(X(64 * count, 0), b), T::gemm(a, b, d);
        });
      }
      if (overwrites) {
        for (auto k : T::Serial(2)) T::fill(c, k);
      }
      T::copy(c, Y(0, 0)), T::copy(d, Y(64, 0));
    }
  };
  const Function function = Jit("guarded", kernel)();
  CHECK_THAT(function.compile_log("sm_90a"), !contains("C75"));
  CHECK((function.source("sm_90a").find("a @ a") == std::string::npos) == overwrites);
}

TEST_CASE("ptxas neither serializes a scheduled loop's wgmmas nor spills") {
  const auto named = [](const std::vector<Spelling>& spellings, std::string_view name) {
    return std::ranges::find(spellings, name, &Spelling::name)->kernel;
  };
  for (const std::function<void()>& kernel :
       {named(attention_spellings(), "under_if"), named(gemm_spellings(), "mask_in_tile"),
        std::function([] { attention_backward::kernel(128, true); }),
        std::function([] { mla_decode::kernel(128, 1); })}) {
    const std::string log = Jit("scheduled", kernel)().compile_log("sm_90a");
    CHECK_THAT(log, !contains("C75"));
    for (std::size_t at = 0; (at = log.find(" bytes spill stores", at)) != std::string::npos; ++at)
      CHECK(log.substr(at - 2, 2) == " 0");
  }
}

}  // namespace
}  // namespace tilejit::test
