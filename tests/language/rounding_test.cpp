// Results that depend on where a GPU rounds. The simulators must round there too.
#include <cmath>
#include <numbers>
#include <random>

#include "rig.hpp"

namespace tilejit::test {
namespace {

/// total = (total + the sum of a row's `term`) * factor, over two rows that are (first, 0, ..., second, 0, ...).
void check_scaled_sum(Rig& rig, double first, double second, float factor, double want, bool is_absolute = false) {
  rig.check_block(128, [&] {
    const auto rows = rig.input({2, 4, 128}, T::f32, [=](int n) {
      return n % 128 == 0 ? first : n % 128 == 64 ? second : 0;
    });
    const auto by = rig.scalar(T::f32, factor);
    const auto x = T::alloc_fragment({4, 128}, T::f32), total = T::alloc_fragment({4}, T::f32);
    T::clear(total);
    for (auto k : T::Serial(2)) {
      T::copy(rows(k, 0, 0), x);
      if (is_absolute) {
        for (auto [i, j] : T::Parallel(4, 128)) x(i, j) = T::abs(x(i, j));
      }
      T::reduce_sum(x, total, {.clear = false});
      for (auto i : T::Parallel(4)) total(i) *= by;
    }
    T::copy(total, rig.output({4}, T::f32, want));
  });
}

struct Fp8Gemm {
  int m, n, tile_k, threads;
  DType dtype = T::e4m3;
  bool fast_sums = false;
  bool clears_in_loop = false;
  Space a_space = Space::shared;
};

/// The worst relative error of a GEMM of positive numbers, whose errors all have one sign.
double error_of(const Device& device, const Fp8Gemm& gemm, int depth) {
  const auto [m, n, tile_k, threads, dtype, fast_sums, clears_in_loop, a_space] = gemm;
  const Jit jit("fp8_gemm", [gemm, depth] {
    const T::Tensor A("A", {gemm.m, depth}, gemm.dtype), B("B", {gemm.n, depth}, gemm.dtype);
    const T::Tensor C("C", {gemm.m, gemm.n}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = gemm.threads})) {
      const auto a = allocate(gemm.a_space, {gemm.m, gemm.tile_k}, gemm.dtype);
      const auto b = T::alloc_shared({gemm.n, gemm.tile_k}, gemm.dtype),
                 c = T::alloc_fragment({gemm.m, gemm.n}, T::f32);
      T::fill(c, gemm.clears_in_loop ? 1000 : 0);
      for (auto k : T::Pipelined(depth / gemm.tile_k)) {
        T::copy(A(0, k * gemm.tile_k), a);
        T::copy(B(0, k * gemm.tile_k), b);
        T::gemm(a, b, c,
                {.transpose_b = true,
                 .clear_accum = gemm.clears_in_loop ? k == 0 : T::Expr(false),
                 .fast_sums = gemm.fast_sums});
      }
      T::copy(c, C);
    }
  });
  std::mt19937 random;
  const auto positive = [&](int rows) {
    std::vector<float> values(static_cast<std::size_t>(rows) * depth);
    for (float& value : values) value = std::uniform_real_distribution<float>()(random);
    return device.upload(values, {rows, depth}, gemm.dtype);
  };
  const Array left = positive(m), right = positive(n);
  const auto a = left.download<float>(), b = right.download<float>(), c = jit().apply(left, right)[0].download<float>();
  double worst = 0;
  for (int at = 0; at < m * n; at += 7) {
    double exact = 0;
    for (int k = 0; k < depth; ++k) exact += double{a[at / n * depth + k]} * b[at % n * depth + k];
    worst = std::max(worst, std::abs(c[at] / exact - 1));
  }
  return worst;
}

}  // namespace

TEST_CASE("a product and a sum round once, and a difference twice") {
  Rig rig;
  const DType dtype = GENERATE(T::f32, T::f64);
  const double step = dtype == T::f32 ? 0x1p-13 : 0x1p-28;  // whose square is lost beside 1
  rig.check_block(32, [&] {
    const auto x = rig.scalar(dtype, 1 + step), square = rig.scalar(dtype, 1 + 2 * step);
    const auto y = rig.output({6}, dtype, Values{step * step, step * step, step * step, 0, 0, 0});
    const auto kept = T::alloc_var(dtype, x * x);
    y(0) = x * x + -square;
    y(1) = -square + x * x;
    y(2) = T::fma(x, x, -square);
    y(3) = x * x - square;
    y(4) = x * x - x * x;
    y(5) = kept + -square;
  });
}

TEST_CASE("the largest score has the weight 1 however its shift is spelled") {
  Rig rig;
  const double score = GENERATE(8704.0 * 8704 * 64, 3.3e9, -7.7e11, 1e30);
  constexpr float scale = std::numbers::log2e_v<float> / 8;
  rig.check_block(32, [&] {
    const auto s = rig.input({32}, T::f32, score), top = rig.input({32}, T::f32, score);
    const auto weights = rig.output({9, 32}, T::f32, 1);
    const auto shift = T::alloc_fragment({32}, T::f32), shifted = T::alloc_fragment({32}, T::f32);
    for (auto i : T::Parallel(32)) shift(i) = top(i) * -scale;
    const auto added = T::alloc_fragment({32}, T::f32);
    for (auto i : T::Parallel(32)) added(i) = s(i) * scale + shift(i);
    for (auto i : T::Parallel(32)) shifted(i) = s(i) * scale - top(i) * scale;
    for (auto i : T::Parallel(32)) {
      weights(0, i) = T::exp2(s(i) * scale - top(i) * scale);
      weights(1, i) = T::exp2(s(i) * scale + shift(i));
      weights(2, i) = T::exp((shift(i) + scale * s(i)) * 0.5F);
      weights(3, i) = T::fast_exp(T::select(i < 32, s(i) * scale + shift(i), 0));
      weights(4, i) = T::exp2(shifted(i));
      weights(5, i) = T::exp2(added(i));
      weights(6, i) = T::exp2(T::max(s(i) * scale + shift(i), -126));
      weights(7, i) = T::exp2(s(i) * scale + shift(i) + 1) / 2;
      weights(8, i) = T::exp2(-(top(i) * scale + -s(i) * scale));
    }
  });
}

/// Three spellings of a softmax's weights. Each thread has a part of eight rows.
void weigh_scores(bool is_scale_constant) {
  const T::Tensor S("S", {64, 1024}, T::f32), W("W", {3, 64, 1024}, T::f32);
  const T::Scalar given("scale", T::f32);
  const T::Expr scale = is_scale_constant ? T::Expr(0.18F) : T::Expr(given);
  for (auto block : T::Kernel(8)) {
    const auto s = T::alloc_fragment({8, 1024}, T::f32), w = T::alloc_fragment({8, 1024}, T::f32);
    const auto top = T::alloc_fragment({8}, T::f32), shift = T::alloc_fragment({8}, T::f32);
    T::copy(S(8 * block, 0), s);
    T::reduce_max(s, top);
    for (auto i : T::Parallel(8)) shift(i) = top(i) * scale;
    for (auto [i, j] : T::Parallel(8, 1024)) w(i, j) = T::exp2(s(i, j) * scale - shift(i));
    T::copy(w, W(0, 8 * block, 0));
    for (auto [i, j] : T::Parallel(8, 1024)) w(i, j) = T::exp2(-shift(i) + scale * s(i, j));
    T::copy(w, W(1, 8 * block, 0));
    for (auto [i, j] : T::Parallel(8, 1024)) s(i, j) = T::exp2(s(i, j) * scale - scale * top(i));
    T::copy(s, W(2, 8 * block, 0));
  }
}

TEST_CASE("a softmax's exponent takes one multiply-add, and is right beside rows of any size") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [is_constant, scale] = GENERATE(table<bool, float>({{true, 0.18F}, {false, 0.18F}, {false, 0.F}}));
  const Function function = Jit("weigh_scores", weigh_scores)(is_constant);
  const std::string source = function.source("sm_90a");
  CHECK_THAT(source, contains("exp2(::fmaf(") && !contains("exp2(::__fmul_rn("));

  std::vector<float> scores;
  for (int i = 0; i < 64; ++i) {
    const float top = std::ldexp(i % 2 == 0 ? 1.37F : -1.37F, i * 37 % 64 * 2 - 8);
    for (int j = 0; j < 1024; ++j) scores.push_back(top - static_cast<float>(j % 3) * std::abs(top) / 4);
  }
  const auto weights = function.apply(device.upload(scores, {64, 1024}, T::f32), scale)[0].download<float>();
  int wrong = 0;
  for (std::size_t at = 0; at < weights.size(); ++at) {
    const double score = scores[at % scores.size()], top = scores[at % scores.size() / 1024 * 1024];
    wrong += std::abs(weights[at] - std::exp2((score - top) * scale)) < 5e-5 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a running sum is scaled as a whole") {
  Rig rig;
  SECTION("terms that cancel") { check_scaled_sum(rig, 16777215, -16777214, 3, 12); }
  SECTION("terms that would overflow") { check_scaled_sum(rig, 1e20, -1e20, 1e30F, 0); }
  SECTION("an infinite factor") { check_scaled_sum(rig, 1, 0, INFINITY, infinite); }
  SECTION("the same on terms that can't be negative") { check_scaled_sum(rig, 1, 0, INFINITY, infinite, true); }
}

TEST_CASE("an fp8 gemm's error doesn't grow with K") {
  const Rig rig;
  const int depth = rig.device().is_gpu() ? 8192 : 1024;
  const auto gemm = GENERATE(Fp8Gemm{64, 32, 128, 128}, Fp8Gemm{64, 16, 512, 128, T::e5m2},
                             Fp8Gemm{16, 64, 64, 128, T::e4m3, false, true},
                             Fp8Gemm{128, 8, 256, 128, T::e4m3, false, true, Space::fragment});
  CAPTURE(gemm.m, gemm.n, gemm.tile_k);
  CHECK(error_of(rig.device(), gemm, depth) < 2e-3);
}

TEST_CASE("an fp8 gemm that fills the registers is promoted in parts") {
  const Rig rig;
  CHECK(error_of(rig.device(), {128, 256, 128, 256}, rig.device().is_gpu() ? 8192 : 256) < 2e-3);
}

TEST_CASE("fast sums lose bits in the simulator as they do on Hopper") {
  const double error = error_of(Device::open("sim:sm_90a"), {64, 8, 128, 128, T::e4m3, true}, 8192);
  CHECK(error > 0.1);
  CHECK(error < 0.2);
}

TEST_CASE("fast_tanh is no more exact on the CPU than on a GPU") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Jit jit("fast_tanh", [] {
    const T::Tensor Y("Y", {1024}, T::f32);
    for ([[maybe_unused]] auto block : T::Kernel(1)) {
      for (auto i : T::Parallel(1024)) Y(i) = T::fast_tanh((i + 1) / 256.0F);
    }
  });
  const auto values = jit().on(device).apply()[0].download<double>();
  double worst = 0;
  for (int i = 0; i < 1024; ++i) worst = std::max(worst, std::abs(values[i] / std::tanh((i + 1) / 256.0) - 1));
  CHECK(worst > 2e-6);
  CHECK(worst < 0x1p-11);
}

TEST_CASE("the hardware's exponentials and atomics have no subnormals, and its NaN is positive") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto x = rig.input({3}, T::f32, Values{-140, 0x1p-140, infinite});
    const auto y = rig.output({3}, T::f32, Values{0, 0, 0x1p-140}), sum = rig.updated({1}, T::f32, 0, 0);
    y(0) = T::exp2(x(0));
    y(1) = T::fast_exp(x(0) + 45);
    y(2) = x(1) + 0;
    T::atomic_add(sum(0), x(1));
    rig.output({1}, T::i32, 0x7fffffff)(0) = T::reinterpret(T::i32, x(2) - x(2));
  });
}

}  // namespace tilejit::test
