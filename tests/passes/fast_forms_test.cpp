// The plain spellings of gathers, dequantization, slices and butterflies get the code that an expert would write.
#include "passes/lowered.hpp"

namespace tilejit::test {
namespace {

struct Operands {
  T::Tensor A{"A", {4096, 1024}, T::f16}, Rows{"Rows", {4096}, T::i32};
  T::Tensor Codes{"Codes", {64, 1024}, T::u4}, Scales{"Scales", {64, 8}, T::f16};
  T::Tile a = T::alloc_shared({64, 64}, T::f16, "a"), b = T::alloc_shared({64, 64}, T::f16, "b");
};
using Step = std::function<void(const Operands&, const T::Expr& first, const T::Expr& k)>;

Lowered product_loop(std::string_view target, const Step& load) {
  const auto function = [&] {
    const T::Tensor C("C", {4096, 64}, T::f16);
    for (auto block : T::Kernel(64)) {
      const Operands operands;
      const auto c = T::alloc_fragment({64, 64}, T::f32, "c");
      T::clear(c);
      for (auto k : T::Pipelined(16, {.num_stages = 3})) {
        load(operands, block * 64, k * 64);
        T::gemm(operands.a, operands.b, c, {.transpose_b = true});
      }
      T::copy(c, C(block * 64, 0));
    }
  };
  return {function, target};
}

bool touches_shared(const auto& accesses, auto address) {
  return std::ranges::any_of(accesses,
                             [&](const auto& access) { return (access.*address).buffer->space == ir::Space::shared; });
}

bool stores_to_shared(const Lowered& lowered) {
  return touches_shared(lowered.all<thread::Write>(), &thread::Write::target) ||
         touches_shared(lowered.all<thread::WriteVector>(), &thread::WriteVector::target);
}

}  // namespace

TEST_CASE("each spelling of a gather is one 16-byte cp.async, from a producer where there is one") {
  const std::vector<Step> gathers{[](const Operands& o, const T::Expr& first, const T::Expr& k) {
                                    T::copy(o.A(T::gather(o.Rows(T::slice(first, 64))), T::slice(k, 64)), o.a);
                                  },
                                  [](const Operands& o, const T::Expr& first, const T::Expr& k) {
                                    for (auto [i, j] : T::Parallel(64, 64)) o.a(i, j) = o.A(o.Rows(first + i), k + j);
                                  },
                                  [](const Operands& o, const T::Expr& first, const T::Expr& k) {
                                    for (auto i : T::Serial(64))
                                      T::copy(o.A(o.Rows(first + i), T::slice(k, 64)), o.a(i, T::all));
                                  },
                                  [](const Operands& o, const T::Expr& first, const T::Expr& k) {
                                    for (int i = 0; i < 64; ++i)
                                      T::copy(o.A(o.Rows(first + i), T::slice(k, 64)), o.a(i, T::all));
                                  }};
  for (const Step& gather : gathers) {
    const Step load = [&](const Operands& o, const T::Expr& first, const T::Expr& k) {
      gather(o, first, k);
      T::copy(o.A(0, k), o.b);
    };
    const Lowered hopper = product_loop("sm_90a", load);
    const auto copies = hopper.all<thread::AsyncCopy>();
    REQUIRE(copies.size() == 1);
    CHECK((copies[0].bytes == 16 && copies[0].barrier.buffer));
    CHECK_THAT(hopper.steady_outline(), contains("wgmma wait1"));
    CHECK_FALSE(stores_to_shared(product_loop("sm_80", load)));
  }
}

TEST_CASE("a loop over each row, and counters without a closed form, load by TMA") {
  const auto by_counter = [](const std::function<void(T::Variable&, const T::Expr& flag)>& advance) {
    return Lowered(
        [&] {
          const T::Tensor C("C", {64, 64}, T::f16);
          for (auto block : T::Kernel(1)) {
            const Operands o;
            const auto c = T::alloc_fragment({64, 64}, T::f32);
            auto at = T::alloc_var(T::i32, 0);
            T::clear(c);
            for (auto k : T::Pipelined(16)) {
              T::copy(o.A(block, T::Expr(at)), o.a);
              T::gemm(o.a, o.a, c);
              advance(at, o.Rows(k));
            }
            T::copy(c, C);
          }
        },
        "sm_90a");
  };
  const auto conditional = [](int step) {
    return [=](T::Variable& at, const T::Expr& flag) { T::If(flag > 0, [&] { at += step; }); };
  };
  CHECK(by_counter(conditional(64)).all<thread::TmaLoad>().size() == 1);
  CHECK(by_counter([](T::Variable& at, const T::Expr&) { at = (at + 64) % 256; }).all<thread::TmaLoad>().size() == 1);
  CHECK(by_counter(conditional(4)).all<thread::TmaLoad>().empty());

  const Lowered by_rows = product_loop("sm_90a", [](const Operands& o, const T::Expr& first, const T::Expr& k) {
    for (auto i : T::Parallel(64)) {
      for (auto j : T::Serial(64)) o.a(i, j) = o.A(first + i, k + j);
    }
    T::copy(o.A(0, k), o.b);
  });
  CHECK(by_rows.all<thread::TmaLoad>().size() == 2);
}

TEST_CASE("a loop that copies from a row which a division at run time gives loads by TMA") {
  const Lowered lowered = product_loop("sm_90a", [](const Operands& o, const T::Expr& first, const T::Expr& k) {
    for (auto [i, j] : T::Parallel(64, 64)) o.a(i, j) = o.A(first / o.Rows(0) + i, k + j);
    T::copy(o.A(0, k), o.b);
  });
  CHECK(lowered.all<thread::TmaLoad>().size() == 2);
}

TEST_CASE("weights that are dequantized into a shared tile stay in registers, in pairs") {
  const Lowered lowered = product_loop("sm_90a", [](const Operands& o, const T::Expr& first, const T::Expr& k) {
    const auto codes = T::alloc_shared({64, 64}, T::u4, "codes");
    T::copy(o.A(first, k), o.a);
    T::copy(o.Codes(0, k), codes);
    for (auto [j, i] : T::Parallel(64, 64)) o.b(j, i) = (codes(j, i) - 8) * o.Scales(j, k / 128);
  });
  CHECK(lowered.all<thread::TmaLoad>().size() == 2);
  CHECK_FALSE(stores_to_shared(lowered));
  CHECK_FALSE(lowered.all<thread::PairArithmetic>().empty());
  CHECK(std::ranges::all_of(lowered.all<thread::Wgmma>(),
                            [](const thread::Wgmma& wgmma) { return wgmma.a.array != nullptr; }));
  CHECK_THAT(lowered.steady_outline(), contains("wait1"));
}

TEST_CASE(
    "packed weights keep TMA and the registers under a counter, a reshape, a second loop and a shared tile's reuse") {
  const Lowered lowered(
      [] {
        const T::Tensor A("A", {64, 1024}, T::f16), W("W", {128, 1024}, T::u4), S("S", {64}, T::f16),
            C("C", {64, 64}, T::f16);
        for ([[maybe_unused]] auto block : T::Kernel(1)) {
          const auto a = T::alloc_shared({64, 64}, T::f16), w = T::alloc_shared({64, 64}, T::f16),
                     c = T::alloc_fragment({64, 64}, T::f32);
          auto column = T::alloc_var(T::i32);
          T::clear(c);
          for ([[maybe_unused]] auto k : T::Pipelined(16)) {
            T::copy(A(0, column), a);
            for (int expert = 0; expert < 2; ++expert) {
              const auto codes = T::alloc_shared({64, 64}, T::u4);
              T::copy(T::reshape(W, {2, 64, 1024})(expert, 0, column), codes);
              T::copy(codes, w);
              for (auto [i, j] : T::Parallel(64, 64)) w(i, j) *= S(i);
              T::gemm(a, w, c, {.transpose_b = true, .policy = T::WarpPolicy::rows});
            }
            column += 64;
          }
          T::copy(c, C);
        }
      },
      "sm_90a");
  CHECK(lowered.all<thread::TmaLoad>().size() == 3);
  CHECK_FALSE(stores_to_shared(lowered));
}

TEST_CASE("every spelling of a transpose moves 16 bytes at a time") {
  const int through = GENERATE(range(0, 5));
  const DType dtype = GENERATE(T::f16, T::f32);
  CAPTURE(through, name_of(dtype));
  const Lowered lowered(
      [=] {
        const T::Tensor X("X", {256, 256}, dtype), Y("Y", {256, 256}, dtype);
        for (auto [x, y] : T::Kernel(4, 4)) {
          const auto rows = T::slice(64 * y, 64), columns = T::slice(64 * x, 64);
          const auto tile = through % 2 == 0 ? T::alloc_shared({64, 64}, dtype) : T::alloc_fragment({64, 64}, dtype);
          if (through == 4) {
            T::copy(T::transpose(X)(columns, rows), Y(columns, rows));
          } else {
            T::copy(through < 2 ? X(rows, columns) : T::transpose(X)(columns, rows), tile);
            T::copy(through < 2 ? T::transpose(tile) : tile, Y(columns, rows));
          }
        }
      },
      "sm_80");
  CHECK(lowered.all<thread::Read>().empty());
  CHECK(lowered.all<thread::Write>().empty());
}

TEST_CASE("a mixed GEMM widens its narrower operand in registers") {
  const DType dtype = GENERATE(T::e4m3, T::i8, T::i4);
  const int rows = GENERATE(64, 8);
  const Lowered lowered(
      [=] {
        const T::Tensor A("A", {rows, 1024}, T::bf16), W("W", {64, 1024}, dtype), C("C", {rows, 64}, T::bf16);
        for ([[maybe_unused]] auto block : T::Kernel(1)) {
          const auto a = T::alloc_shared({rows, 64}, T::bf16), w = T::alloc_shared({64, 64}, dtype),
                     c = T::alloc_fragment({rows, 64}, T::f32);
          T::clear(c);
          for (auto k : T::Pipelined(16)) {
            T::copy(A(0, 64 * k), a);
            T::copy(W(0, 64 * k), w);
            T::gemm(a, w, c, {.transpose_b = true});
          }
          T::copy(c, C);
        }
      },
      "sm_90a");
  CHECK_FALSE(lowered.all<thread::Wgmma>().empty());
  CHECK_FALSE(stores_to_shared(lowered));
}

TEST_CASE("butterflies within a warp and slices of a fragment don't touch shared memory") {
  const Lowered lowered(
      [] {
        const T::Tensor X("X", {4, 256}, T::f32), Y("Y", {4, 128}, T::f32);
        for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 32})) {
          const auto x = T::alloc_fragment({4, 256}, T::f32), y = T::alloc_fragment({4, 256}, T::f32);
          T::copy(X, x);
          for (auto [i, j] : T::Parallel(4, 256)) y(i, j) = x(i, j ^ 1) + x(i, j ^ 16);
          T::copy(y(T::all, T::slice(128, 128)), Y);
        }
      },
      "sm_90a");
  CHECK(lowered.kernel().plan.shared_bytes == 0);
  CHECK_FALSE(lowered.all<thread::Shuffle>().empty());
}

TEST_CASE("a Break that the loop doesn't decide keeps the loads ahead") {
  const Lowered lowered = product_loop("sm_90a", [](const Operands& o, const T::Expr& first, const T::Expr& k) {
    T::If(o.Rows(k) < 0, [] { T::Break(); });
    T::copy(o.A(first, k), o.a);
    T::copy(o.A(0, k), o.b);
  });
  CHECK(lowered.all<thread::TmaLoad>().size() == 2);
}

}  // namespace tilejit::test
