#include "passes/spellings.hpp"

#include <cmath>
#include <numbers>
#include <tilejit/lang.hpp>

namespace tilejit::test {
namespace {

namespace T = lang;

constexpr int side = 128;

/// The steps of lesson 10's loop.
struct AttentionSteps {
  const T::Tensor &K, &V;
  T::Expr n, head, diagonal;
  float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(side));
  T::Tile q = shared("q"), k = shared("k"), v = shared("v");
  T::Tile x = square("x"), p = square("p", T::f16), out = square("out");
  T::Tile sum = column("sum"), peak = column("peak"), decay = column("decay");

  static T::Tile shared(const char* name) { return T::alloc_shared({side, side}, T::f16, name); }
  static T::Tile square(const char* name, DType dtype = T::f32) { return T::alloc_fragment({side, side}, dtype, name); }
  static T::Tile column(const char* name) { return T::alloc_fragment({side}, T::f32, name); }
  static T::Loop<2> each_score() { return T::Parallel(side, side); }

  T::Loop<1> steps() const { return T::Pipelined(diagonal + 1); }
  T::Expr first_key(const T::Expr& step) const { return (diagonal - step) * side; }
  T::Expr weight(const T::Expr& i, const T::Expr& j) const { return T::exp2(x(i, j) * scale - peak(i) * scale); }

  void load(const T::Expr& key) const { T::copy(K(head, key, 0), k), T::copy(V(head, key, 0), v); }
  void score() const { T::gemm(q, k, x, {.transpose_b = true, .clear_accum = true}); }
  void mask(const T::Expr& is_diagonal) const {
    T::If(is_diagonal, [&] {
      for (auto [i, j] : each_score()) x(i, j) = T::select(j <= i, x(i, j), -T::infinity(T::f32));
    });
  }
  void raise_peak() const {
    T::copy(peak, decay);
    T::reduce_max(x, peak, {.clear = false});
    for (auto i : T::Parallel(side)) decay(i) = T::exp2((decay(i) - peak(i)) * scale);
  }
  void find_peak(const T::Expr& step) const { load(first_key(step)), score(), mask(step == 0), raise_peak(); }
  void exponentiate() const {
    for (auto [i, j] : each_score()) x(i, j) = weight(i, j);
  }
  void add_to_sum() const {
    for (auto i : T::Parallel(side)) sum(i) *= decay(i);
    T::reduce_sum(x, sum, {.clear = false});
  }
  void rescale() const {
    for (auto [i, j] : each_score()) out(i, j) *= decay(i);
  }
  void narrow() const { T::copy(x, p); }
  void mix() const { T::gemm(p, v, out); }
  void after_peak() const { exponentiate(), add_to_sum(), narrow(), rescale(), mix(); }
};

Spelling attention_with(std::string name, void (*loop)(const AttentionSteps&)) {
  return {std::move(name), [loop] {
            const auto heads = T::dynamic("heads"), n = T::dynamic("n");
            const T::Extents shape{heads, n, side};
            const T::Tensor Q("Q", shape, T::f16), K("K", shape, T::f16), V("V", shape, T::f16),
                Out("Out", shape, T::f16);
            for (auto [block, head] : T::Kernel(T::ceildiv(n, side), heads, {.threads = 256})) {
              const AttentionSteps a{K, V, n, head, T::ceildiv(n, side) - 1 - block};
              T::copy(Q(head, a.diagonal * side, 0), a.q);
              T::fill(a.peak, -T::infinity(T::f32));
              T::clear(a.sum);
              T::clear(a.out);
              loop(a);
              for (auto [i, j] : a.each_score()) a.out(i, j) *= 1 / a.sum(i);
              T::copy(a.out, Out(head, a.diagonal * side, 0));
            }
          }};
}

constexpr int rows = 128, columns = 256, depth = 64;

/// The steps of lesson 7's block.
struct GemmSteps {
  const T::Tensor &A, &B, &C, &Mask;
  T::Expr M, N, K, row, column;
  T::Tile a = T::alloc_shared({rows, depth}, T::f16, "a"), b = T::alloc_shared({depth, columns}, T::f16, "b");
  T::Tile c = T::alloc_fragment({rows, columns}, T::f32, "c");

  T::Loop<1> steps(int tiles_each = 1) const {
    return T::Pipelined(T::ceildiv(K, depth * tiles_each), {.num_stages = 4});
  }
  void load(const T::Expr& at) const { T::copy(A(row, at), a), T::copy(B(at, column), b); }
  void multiply(const T::Expr& at) const { load(at), T::gemm(a, b, c); }
  void sum_all() const {
    T::clear(c);
    for (auto k : steps()) multiply(k * depth);
  }
  void store() const { T::copy(c, C(row, column)); }
};

Spelling gemm_with(std::string name, void (*block)(const GemmSteps&)) {
  return {std::move(name), [block] {
            const auto M = T::dynamic("M"), N = T::dynamic("N"), K = T::dynamic("K");
            const T::Tensor A("A", {M, K}, T::f16), B("B", {K, N}, T::f16), C("C", {M, N}, T::f16);
            const T::Tensor Mask("Mask", {T::dynamic("steps")}, T::i32);
            for (auto [x, y] : T::Kernel(T::ceildiv(N, columns), T::ceildiv(M, rows), {.threads = 256}))
              block({A, B, C, Mask, M, N, K, y * rows, x * columns});
          }};
}

}  // namespace

std::vector<Spelling> attention_spellings() {
  using Steps = const AttentionSteps&;
  return {
      attention_with("lesson",
                     [](Steps a) {
                       for (auto step : a.steps()) a.find_peak(step), a.after_peak();
                     }),
      attention_with("sum_last",
                     [](Steps a) {
                       for (auto step : a.steps())
                         a.find_peak(step), a.exponentiate(), a.narrow(), a.rescale(), a.mix(), a.add_to_sum();
                     }),
      attention_with("rescale_first",
                     [](Steps a) {
                       for (auto step : a.steps())
                         a.find_peak(step), a.rescale(), a.exponentiate(), a.narrow(), a.add_to_sum(), a.mix();
                     }),
      attention_with("one_loop",
                     [](Steps a) {
                       for (auto step : a.steps()) {
                         a.find_peak(step);
                         for (auto [i, j] : a.each_score()) {
                           a.x(i, j) = a.weight(i, j);
                           a.p(i, j) = a.x(i, j);
                           a.out(i, j) *= a.decay(i);
                         }
                         a.add_to_sum(), a.mix();
                       }
                     }),
      attention_with("named_weight",
                     [](Steps a) {
                       for (auto step : a.steps()) {
                         a.find_peak(step);
                         for (auto [i, j] : a.each_score()) {
                           const auto weight = a.weight(i, j);
                           a.x(i, j) = weight;
                           a.p(i, j) = weight;
                         }
                         a.add_to_sum(), a.rescale(), a.mix();
                       }
                     }),
      attention_with("weight_first",
                     [](Steps a) {
                       for (auto step : a.steps()) {
                         a.find_peak(step);
                         for (auto [i, j] : a.each_score()) a.p(i, j) = a.weight(i, j), a.x(i, j) = a.weight(i, j);
                         a.add_to_sum(), a.rescale(), a.mix();
                       }
                     }),
      attention_with("with_expect",
                     [](Steps a) {
                       for (auto step : a.steps()) {
                         T::expect(a.first_key(step) >= 0, "a key before the first");
                         T::If(a.first_key(step) < a.n, [&] {
                           a.find_peak(step), a.after_peak();
                           T::expect(a.first_key(step) < a.n, "a key past the last");
                         });
                       }
                     }),
      attention_with("counter",
                     [](Steps a) {
                       auto done = T::alloc_var(T::i32);
                       for (auto step : a.steps()) {
                         a.load(a.first_key(step)), a.score(), a.mask(done == 0), a.raise_peak(), a.after_peak();
                         done += 1;
                       }
                     }),
      attention_with("running_key",
                     [](Steps a) {
                       auto key = T::alloc_var(T::i32, a.first_key(0)), is_first = T::alloc_var(T::boolean, true);
                       for ([[maybe_unused]] auto step : a.steps()) {
                         a.load(key), a.score(), a.mask(is_first), a.raise_peak(), a.after_peak();
                         key -= side;
                         is_first = false;
                       }
                     }),
      attention_with("one_line_sum",
                     [](Steps a) {
                       const T::Tile part = a.column("part");
                       for (auto step : a.steps()) {
                         a.find_peak(step), a.exponentiate();
                         T::reduce_sum(a.x, part);
                         for (auto i : T::Parallel(side)) a.sum(i) = a.sum(i) * a.decay(i) + part(i);
                         a.narrow(), a.rescale(), a.mix();
                       }
                     }),
      attention_with("under_if",
                     [](Steps a) {
                       for (auto step : a.steps())
                         T::If(a.first_key(step) < a.n, [&] { a.find_peak(step), a.after_peak(); });
                     }),
      attention_with("own_clear",
                     [](Steps a) {
                       for (auto step : a.steps()) {
                         T::copy(a.K(a.head, a.first_key(step), 0), a.k);
                         T::clear(a.x);
                         T::gemm(a.q, a.k, a.x, {.transpose_b = true});
                         a.mask(step == 0), a.raise_peak(), a.exponentiate(), a.add_to_sum(), a.narrow(), a.rescale();
                         T::copy(a.V(a.head, a.first_key(step), 0), a.v);
                         a.mix();
                       }
                     }),
  };
}

std::vector<Spelling> gemm_spellings() {
  using Steps = const GemmSteps&;
  return {
      gemm_with("lesson", [](Steps g) { g.sum_all(), g.store(); }),
      gemm_with("clamped_row",
                [](Steps g) {
                  const GemmSteps inside{g.A, g.B, g.C, g.Mask, g.M, g.N, g.K, T::min(g.row, g.M - rows), g.column};
                  inside.sum_all(), inside.store();
                }),
      gemm_with("first_clears",
                [](Steps g) {
                  for (auto k : g.steps()) g.load(k * depth), T::gemm(g.a, g.b, g.c, {.clear_accum = k == 0});
                  g.store();
                }),
      gemm_with("clear_in_loop",
                [](Steps g) {
                  for (auto k : g.steps()) T::If(k == 0, [&] { T::clear(g.c); }), g.multiply(k * depth);
                  g.store();
                }),
      gemm_with("under_if",
                [](Steps g) {
                  T::clear(g.c);
                  for (auto k : g.steps()) T::If(k * depth < g.K, [&] { g.multiply(k * depth); });
                  g.store();
                }),
      gemm_with("mask_in_tile",
                [](Steps g) {
                  const auto mask = T::alloc_shared({256}, T::i32, "mask");  // for K up to 16,384
                  T::copy(g.Mask(0), mask);
                  T::clear(g.c);
                  for (auto k : g.steps()) T::If(mask(k) != 0, [&] { g.multiply(k * depth); });
                  g.store();
                }),
      gemm_with("running_offset",
                [](Steps g) {
                  auto at = T::alloc_var(T::i32);
                  T::clear(g.c);
                  for ([[maybe_unused]] auto k : g.steps()) g.multiply(at), at += depth;
                  g.store();
                }),
      gemm_with("inner_loop",
                [](Steps g) {
                  T::clear(g.c);
                  for (auto k : g.steps(2)) {
                    for (auto half : T::Serial(2)) g.multiply((2 * k + half) * depth);
                  }
                  g.store();
                }),
      gemm_with("sliced_depth",
                [](Steps g) {
                  T::clear(g.c);
                  for (auto k : g.steps()) {
                    g.load(k * depth);
                    for (auto part : T::Serial(2))
                      T::gemm(g.a(T::all, T::slice(32 * part, 32)), g.b(T::slice(32 * part, 32), T::all), g.c);
                  }
                  g.store();
                }),
      gemm_with("load_loops",
                [](Steps g) {
                  T::clear(g.c);
                  for (auto k : g.steps()) {
                    for (auto [i, j] : T::Parallel(rows, depth))
                      g.a(i, j) = T::select(g.row + i < g.M && k * depth + j < g.K, g.A(g.row + i, k * depth + j), 0);
                    for (auto n : T::Parallel(depth * columns))
                      g.b(n / columns, n % columns) = g.B(k * depth + n / columns, g.column + n % columns);
                    T::gemm(g.a, g.b, g.c);
                  }
                  g.store();
                }),
      gemm_with("inverted_guard",
                [](Steps g) {
                  const auto row = g.row * g.Mask(0) / g.Mask(0);  // may be anything, as far as the compiler knows
                  const auto kept = T::alloc_var(T::i32, row);
                  T::clear(g.c);
                  for (auto k : g.steps()) {
                    for (auto [i, j] : T::Parallel(rows, depth)) {
                      T::expect(k * depth + j >= 0, "a negative column");
                      g.a(i, j) = T::select(kept + i >= g.M || k * depth + j >= g.K, 0, g.A(kept + i, k * depth + j));
                    }
                    T::copy(g.B(k * depth, g.column), g.b);
                    T::gemm(g.a, g.b, g.c);
                  }
                  g.store();
                }),
      gemm_with("store_loop",
                [](Steps g) {
                  g.sum_all();
                  for (auto [i, j] : T::Parallel(rows, columns)) g.C(g.row + i, g.column + j) = g.c(i, j);
                }),
      gemm_with("guarded_store",
                [](Steps g) {
                  g.sum_all();
                  for (auto [i, j] : T::Parallel(rows, columns)) {
                    const auto m = g.row + i, n = g.column + j;
                    const T::Expr value = g.c(i, j);
                    T::If(m < g.M && n < g.N, [&] { g.C(m, n) = T::min(value, 65504); });
                  }
                }),
  };
}

}  // namespace tilejit::test
