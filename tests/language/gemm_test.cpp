#include "language/rig.hpp"

namespace tilejit::test {
namespace {

int left(int i, int k) { return scattered(i, k); }
int right(int k, int j) { return scattered(k + 3, j + 1); }

int dot(int i, int j, int depth, int first_of_right = 0) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += left(i, k) * right(first_of_right + k, j);
  return sum;
}

/// One tile's product, added to 7.
struct Product {
  int m = 64, n = 64, k = 48;
  DType operands = T::f16, result = T::f32;
  Space a = Space::shared, b = Space::shared, c = Space::fragment;
  int threads = 128;
  bool transpose_a = false, transpose_b = false, clear = false, tf32 = false;
  T::WarpPolicy policy = T::WarpPolicy::automatic;
  int batch = 1;  ///< `m` counts the rows of all.
};

void check_product(Rig& rig, const Product& p) {
  CAPTURE(p.m, p.n, p.k, name_of(p.operands), name_of(p.result), p.a, p.b, p.c, p.transpose_a, p.transpose_b, p.clear);
  rig.check_block(p.threads, [&] {
    const auto operand = [&](Space space, int rows, int columns, bool transposed, int (*at)(int, int)) {
      const Shape shape = transposed ? Shape{columns, rows} : Shape{rows, columns};
      return loaded(space, rig.input(shape, p.operands, [&](int i, int j) { return transposed ? at(j, i) : at(i, j); }),
                    shape);
    };
    const auto a = operand(p.a, p.m, p.k, p.transpose_a, left),
               b = operand(p.b, p.batch * p.k, p.n, p.transpose_b, right);
    const auto c = allocate(p.c, {p.m, p.n}, p.result);
    T::fill(c, 7);
    T::gemm(a, b, c, {p.transpose_a, p.transpose_b, p.clear, p.policy, p.tf32, false, p.batch});
    T::copy(c, rig.output({p.m, p.n}, p.result,
                          [&](int i, int j) { return dot(i, j, p.k, i / (p.m / p.batch) * p.k) + (p.clear ? 0 : 7); }));
  });
}

}  // namespace

TEST_CASE("gemm heeds clear_accum wherever its operands are") {
  Rig rig;
  for (const Space a : both_spaces) {
    for (const Space b : both_spaces) {
      for (const Space c : both_spaces) {
        for (const bool clear : {false, true}) check_product(rig, {.a = a, .b = b, .c = c, .clear = clear});
      }
    }
  }
}

TEST_CASE("each matrix of a batched gemm gets its own product") {
  Rig rig;
  // For wgmma, for mma.sync with one band and with several for each warp, and for plain multiply-adds.
  for (const auto& [rows, batch, threads] :
       {std::tuple{64, 2, 256}, {64, 2, 128}, {48, 4, 384}, {16, 8, 64}, {8, 4, 128}, {3, 5, 32}}) {
    for (const int turns : {0, 1, 2, 3}) {
      CAPTURE(batch, threads);
      check_product(rig, {.m = batch * rows,
                          .n = 16,
                          .k = 32,
                          .operands = turns == 1 ? T::e4m3 : T::bf16,
                          .a = turns == 2 ? Space::fragment : Space::shared,
                          .threads = threads,
                          .transpose_a = turns % 2 == 1,
                          .transpose_b = turns >= 2,
                          .clear = turns == 3,
                          .batch = batch});
    }
  }
}

TEST_CASE("gemm heeds its transposes in every dtype") {
  Rig rig;
  for (const auto& [operands, result] : {std::pair{T::f16, T::f32},
                                         {T::bf16, T::f32},
                                         {T::f16, T::f16},
                                         {T::f32, T::f32},
                                         {T::f64, T::f64},
                                         {T::e4m3, T::f32},
                                         {T::e5m2, T::f32},
                                         {T::i8, T::i32}}) {
    for (const int transposes : {0, 1, 2, 3}) {
      check_product(rig, {.n = 32,
                          .k = 32,
                          .operands = operands,
                          .result = result,
                          .transpose_a = transposes % 2 == 1,
                          .transpose_b = transposes >= 2});
    }
  }
  for (const Space a : both_spaces) {
    check_product(rig, {.a = a, .transpose_a = true});
    check_product(rig, {.k = 16, .operands = T::f32, .a = a, .transpose_b = true, .tf32 = true});
  }
}

TEST_CASE("gemm transposes 8-bit and tf32 operands of any size") {
  Rig rig;
  // Fewer squares than threads, a count that doesn't divide among them, and more than they hold at once.
  for (const auto& [m, n, k, threads] : {std::array{16, 8, 32, 128}, {48, 24, 96, 96}, {128, 144, 160, 128}}) {
    for (const DType operands : {T::i8, T::f32}) {
      check_product(rig, {.m = m,
                          .n = n,
                          .k = operands == T::f32 ? k / 4 : k,
                          .operands = operands,
                          .result = operands == T::f32 ? T::f32 : T::i32,
                          .threads = threads,
                          .transpose_a = true,
                          .tf32 = true});
    }
  }
}

TEST_CASE("gemm takes any shape and any number of threads") {
  Rig rig;
  for (const auto& [m, n, k, threads] : {std::array{64, 88, 32, 128},
                                         {1, 1, 1, 32},
                                         {5, 7, 9, 64},
                                         {16, 8, 16, 256},
                                         {48, 24, 16, 96},
                                         {128, 40, 16, 128},
                                         {64, 64, 24, 256},
                                         {192, 16, 16, 384}}) {
    check_product(rig, {.m = m, .n = n, .k = k, .threads = threads});
  }
  for (const auto policy : {T::WarpPolicy::rows, T::WarpPolicy::columns}) {
    check_product(rig, {.m = 128, .k = 16, .threads = 256, .policy = policy});
  }
}

TEST_CASE("f32 operands stay f32 unless tf32 is asked for") {
  Rig rig;
  for (const bool tf32 : {false, true}) {
    rig.check_block(128, [&] {
      const double fine = 1 + 0x1p-15;
      const auto a = loaded(Space::shared, rig.input({64, 16}, T::f32, fine), {64, 16});
      const auto b = loaded(Space::shared, rig.input({16, 16}, T::f32, 1), {16, 16});
      const auto c = T::alloc_fragment({64, 16}, T::f32);
      T::gemm(a, b, c, {.transpose_b = true, .clear_accum = true, .tf32 = tf32});
      T::copy(c, rig.output({64, 16}, T::f32, tf32 ? 16 : 16 * fine));
    });
  }
}

TEST_CASE("gemm works on regions under a GPU-side clear_accum") {
  Rig rig;
  for (const int step : {16, 32, 8}) {
    CAPTURE(step);
    rig.check_block(128, [&] {
      const auto a = loaded(Space::shared, rig.input({2, 64, 64}, T::f16, left), {2, 64, 64});
      const auto b = loaded(Space::shared, rig.input({64, 48}, T::f16, right), {64, 48});
      const auto c = T::alloc_fragment({64, 32}, T::f32);
      T::fill(c, not_a_number);
      for (auto k : T::Serial(64 / step)) {
        const auto depth = T::slice(step * k, step);
        T::gemm(a(1, T::all, depth), b(depth, T::slice(16, 32)), c, {.clear_accum = k == 0});
      }
      T::copy(c, rig.output({64, 32}, T::f32, [](int i, int j) { return dot(64 + i, 16 + j, 64); }));
    });
  }
}

TEST_CASE("a fragment that is a gemm's operand still copies exactly") {
  Rig rig;
  for (const int threads : {32, 128, 256}) {
    rig.check_block(threads, [&] {
      const auto position = [](int n) { return n; };
      const auto a = T::alloc_fragment({64, 32}, T::f16), c = T::alloc_fragment({64, 32}, T::f32);
      for (auto [i, j] : T::Parallel(64, 32)) a(i, j) = 32 * i + j;
      const auto identity = rig.input({32, 32}, T::f16, [](int i, int j) { return i == j; });
      T::gemm(a, loaded(Space::shared, identity, {32, 32}), c, {.clear_accum = true});
      const auto staged = T::alloc_shared({64, 32}, T::f16);
      T::copy(a, staged);
      for (const T::Tile& tile : {a, staged, c}) T::copy(tile, rig.output({64, 32}, T::f16, position));
    });
  }
}

TEST_CASE("one product feeds the next on either side") {
  Rig rig;
  for (const bool as_left : {true, false}) {
    CAPTURE(as_left);
    rig.check_block(128, [&] {
      const auto a = loaded(Space::shared, rig.input({64, 16}, T::f16, left), {64, 16});
      const auto b = loaded(Space::shared, rig.input({16, 64}, T::f16, right), {16, 64});
      const auto flip = rig.input({64, 64}, T::f16, [](int i, int j) { return i + j == 63; });
      const auto mirror = loaded(Space::shared, flip, {64, 64});
      const auto first = T::alloc_fragment({64, 64}, T::f32), second = T::alloc_fragment({64, 64}, T::f32);
      const auto narrow = T::alloc_fragment({64, 64}, T::f16);
      T::gemm(a, b, first, {.clear_accum = true});
      T::copy(first, narrow);
      T::gemm(as_left ? narrow : mirror, as_left ? mirror : narrow, second, {.clear_accum = true});
      T::copy(second, rig.output({64, 64}, T::f32,
                                 [&](int i, int j) { return as_left ? dot(i, 63 - j, 16) : dot(63 - i, j, 16); }));
    });
  }
}

TEST_CASE("a tiled gemm is right with any stages and row length") {
  Rig rig;
  for (const auto& [m, n, depth, threads] : {std::array{128, 64, 256, 256}, {20, 20, 36, 128}, {70, 72, 104, 128}}) {
    for (const int stages : {0, 1, 3}) {
      CAPTURE(m, n, depth, threads, stages);
      rig.check([&] {
        const auto x = rig.input({m, depth}, T::f16, left), w = rig.input({depth, n}, T::f16, right);
        const auto y = rig.output({m, n}, T::f16, [&](int i, int j) { return dot(i, j, depth); });
        const int rows = threads / 2;
        for (auto [bx, by] : T::Kernel(T::ceildiv(n, 64), T::ceildiv(m, rows), {.threads = threads})) {
          const auto a = T::alloc_shared({rows, 32}, T::f16), b = T::alloc_shared({32, 64}, T::f16);
          const auto c = T::alloc_fragment({rows, 64}, T::f32);
          T::clear(c);
          for (auto k : T::Pipelined(T::ceildiv(depth, 32), {.num_stages = stages})) {
            T::copy(x(rows * by, 32 * k), a);
            T::copy(w(32 * k, 64 * bx), b);
            T::gemm(a, b, c);
          }
          T::copy(c, y(rows * by, 64 * bx));
        }
      });
    }
  }
}

}  // namespace tilejit::test
