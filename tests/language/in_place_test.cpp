// One view passed as both X and Y either gives what separate buffers give, or is refused.
#include <numeric>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

using InPlaceBody = std::function<void(const T::Tensor& X, const T::Tensor& Y, const T::Expr& M, const T::Expr& N)>;
using InPlaceVectorBody = std::function<void(const T::Tensor& X, const T::Tensor& Y, const T::Expr& n)>;

/// Runs kernels over square f32 matrices or over vectors, whose extents are dynamic.
class InPlace {
 public:
  static constexpr int side = 40;

  /// "right", "wrong" or the error. `more` follows X and Y.
  std::string verdict(const std::function<void()>& kernel, const Dims& shape, std::vector<Argument> more = {}) const {
    std::vector<float> values(std::size_t{side} * side);
    std::iota(values.begin(), values.end(), 1.F);
    const auto upload = [&] { return device.upload(values, shape, T::f32); };
    const Array x = upload(), y = upload(), both = upload();
    const Jit jit("k", kernel);
    more.insert(more.begin(), {both, both});
    try {
      jit().launch(more);
    } catch (const Error& error) {
      CHECK(both.download<float>() == values);
      return error.what();
    }
    more[0] = x, more[1] = y;
    jit().launch(more);
    CHECK(y.download<float>() != values);
    return both.download<float>() == y.download<float>() ? "right" : "wrong";
  }

  std::string matrix(const InPlaceBody& body, T::TensorOptions options = {}) const {
    const auto kernel = [&] {
      const auto M = T::dynamic("M"), N = T::dynamic("N");
      const T::Tensor X("X", {M, N}, T::f32), Y("Y", {M, N}, T::f32, options);
      body(X, Y, M, N);
    };
    return verdict(kernel, {side, side});
  }

  std::string vector(const InPlaceVectorBody& body, std::vector<Argument> more = {}) const {
    const auto kernel = [&] {
      const auto n = T::dynamic("n");
      const T::Tensor X("X", {n}, T::f32), Y("Y", {n}, T::f32);
      body(X, Y, n);
    };
    return verdict(kernel, {side * side}, std::move(more));
  }

  Device device = Device::open(GENERATE(from_range(devices())));
};

TEST_CASE_METHOD(InPlace, "a flat index may be taken apart by dynamic extents") {
  using Split = std::function<std::array<T::Expr, 3>(const T::Expr& i, const T::Expr& M, const T::Expr& N)>;
  const auto verdict_on = [&](const Split& split) {
    const auto kernel = [&] {
      const auto B = T::dynamic("B"), M = T::dynamic("M"), N = T::dynamic("N");
      const T::Tensor X("X", {B, M, N}, T::f32), Y("Y", {B, M, N}, T::f32);
      for (auto i : T::Kernel(B * M * N)) {
        const auto [b, m, n] = split(i, M, N);
        Y(b, m, n) = X(b, m, n) + 1;
      }
    };
    return verdict(kernel, {8, 10, 20});
  };
  CHECK(verdict_on([](auto& i, auto& M, auto& N) { return std::array{i / (M * N), i / N % M, i % N}; }) == "right");
  CHECK(verdict_on([](auto& i, auto& M, auto& N) {
          return std::array{i / (N * M), i % (M * N) / N, i % N};
        }) == "right");
  // These reach some elements twice.
  CHECK_THAT(verdict_on([](auto& i, auto& M, auto& N) {
               return std::array{i / (M * N), i % M, i % N};
             }),
             contains("same view"));
  CHECK_THAT(verdict_on([](auto& i, auto& M, auto& N) {
               return std::array{i / (N * N), i / N % M, i % N};
             }),
             contains("same view"));
  CHECK_THAT(verdict_on([](auto& i, auto& M, auto& N) {
               return std::array{i / (M * N) % 2, i / N % M, i % N};
             }),
             contains("same view"));
}

TEST_CASE_METHOD(InPlace, "an index may be made of bits, or advance twice in an iteration") {
  CHECK(vector([](auto& X, auto& Y, auto& n) {
          for (auto b : T::Kernel(T::ceildiv(n, 128))) {
            for (auto i : T::Parallel(128)) Y(b << 7 | i) = X(b << 7 | i) + 1;
          }
        }) == "right");
  const auto advancing = [&](int second_step) {
    return vector([=](auto& X, auto& Y, auto& n) {
      for (auto b : T::Kernel(T::ceildiv(n, 512))) {
        auto offset = T::alloc_var(T::i32, b * 512);
        for ([[maybe_unused]] auto iteration : T::Serial(2)) {
          for (const int step : {128, second_step}) {
            for (auto i : T::Parallel(128)) Y(offset + i) = X(offset + i) + 1;
            offset += step;
          }
        }
      }
    });
  };
  CHECK(advancing(128) == "right");
  CHECK_THAT(advancing(64), contains("same view"));
}

TEST_CASE_METHOD(InPlace, "elementwise kernels work in place") {
  CHECK(vector([](auto& X, auto& Y, auto& n) {
          for (auto b : T::Persistent(T::ceildiv(n, 256))) {
            for (auto i : T::Parallel(256)) Y(b * 256 + i) = X(b * 256 + i) * 2;
          }
        }) == "right");
  // A grid-stride loop.
  CHECK(vector([](auto& X, auto& Y, auto& n) {
          const auto blocks = T::min(T::sm_count(), 3);
          for (auto b : T::Kernel(blocks)) {
            for (auto k : T::Serial(T::ceildiv(n, blocks * 128))) {
              for (auto i : T::Parallel(128)) Y((k * blocks + b) * 128 + i) = X((k * blocks + b) * 128 + i) + 1;
            }
          }
        }) == "right");
  // A share for each block, whose length is dynamic.
  CHECK(vector([](auto& X, auto& Y, auto& n) {
          const T::Expr share = T::ceildiv(n, 3);
          for (auto b : T::Kernel(3)) {
            for (auto k : T::Serial(T::ceildiv(share, 128))) {
              for (auto i : T::Parallel(128)) {
                const auto at = b * share + k * 128 + i;
                T::If(at < (b + 1) * share, [&] { Y(at) = -X(at); });
              }
            }
          }
        }) == "right");
  // Unrolled, with 64-bit and unsigned indices.
  CHECK(vector([](auto& X, auto& Y, auto& n) {
          for (auto b : T::Kernel(T::ceildiv(n, 256))) {
            for (auto i : T::Parallel(64)) {
              for (int part = 0; part < 4; ++part) {
                const auto at = T::cast(part % 2 == 0 ? T::i64 : T::u32, b) * 256 + (i << 2) + part;
                Y(at) = X(at) + 1;
              }
            }
          }
        }) == "right");
  // Tiles that one block index numbers.
  CHECK(matrix([](auto& X, auto& Y, auto& M, auto& N) {
          const T::Expr across = T::ceildiv(N, 16);
          for (auto b : T::Kernel(T::ceildiv(M, 16) * across)) {
            for (auto [i, j] : T::Parallel(16, 16))
              Y(b / across * 16 + i, b % across * 16 + j) = X(b / across * 16 + i, b % across * 16 + j) + 1;
          }
        }) == "right");
  // Each iteration swaps a pair.
  CHECK(matrix([](auto& X, auto& Y, auto& M, auto&) {
          for (auto row : T::Kernel(M)) {
            for (auto j : T::Parallel(side / 2)) {
              const auto even = X(row, 2 * j), odd = X(row, 2 * j + 1);
              Y(row, 2 * j) = odd;
              Y(row, 2 * j + 1) = even;
            }
          }
        }) == "right");
}

TEST_CASE_METHOD(InPlace, "row-wise kernels work in place") {
  // Two passes over chunks; the second keeps its place in a variable.
  CHECK(matrix([](auto& X, auto& Y, auto& M, auto& N) {
          for (auto b : T::Kernel(T::ceildiv(M, 4))) {
            const auto chunk = T::alloc_shared({4, 16}, T::f32), top = T::alloc_fragment({4}, T::f32);
            T::clear(top);
            for (auto k : T::Pipelined(T::ceildiv(N, 16))) {
              T::copy(X(4 * b, 16 * k), chunk);
              T::reduce_max(chunk, top, {.clear = false});
            }
            auto column = T::alloc_var(T::i32);
            for ([[maybe_unused]] auto k : T::Serial(T::ceildiv(N, 16))) {
              for (auto [i, j] : T::Parallel(4, 16)) Y(4 * b + i, column + j) = X(4 * b + i, column + j) - top(i);
              column += 16;
            }
          }
        }) == "right");
  // A row that is reversed once all of it has been read.
  CHECK(matrix([](auto& X, auto& Y, auto& M, auto&) {
          for (auto row : T::Kernel(M)) {
            const auto kept = T::alloc_fragment({side}, T::f32);
            T::copy(X(row, 0), kept);
            for (auto j : T::Parallel(side)) Y(row, side - 1 - j) = kept(j);
          }
        }) == "right");
  // Each step reads ahead of all that has been written.
  CHECK(matrix([](auto& X, auto& Y, auto& M, auto& N) {
          for (auto row : T::Kernel(M)) {
            for (auto k : T::Serial(T::ceildiv(N, 16)))
              T::copy(X(row, T::slice(16 * k + 3, 16)), Y(row, T::slice(16 * k, 16)));
          }
        }) == "right");
  // Ragged rows.
  const Array starts = device.upload(std::vector{0, 1, 1, 700, side * side}, {5}, T::i32);
  CHECK(vector(
            [](auto& X, auto& Y, auto&) {
              const T::Tensor Starts("Starts", {5}, T::i32);
              for (auto row : T::Kernel(4)) {
                const auto start = Starts(row);
                const auto length = Starts(row + 1) - start;
                const auto x = T::alloc_fragment({256}, T::f32);
                for (auto k : T::Serial(T::ceildiv(length, 256))) {
                  const auto part = T::slice(start + k * 256, 256, {.valid = length - k * 256});
                  T::copy(X(part), x);
                  T::cumsum(x, x);
                  T::copy(x, Y(part));
                }
              }
            },
            {starts}) == "right");
}

TEST_CASE_METHOD(InPlace, "roles work in place where an event puts the read first") {
  const auto relay = [&](int lag) {
    return matrix([=](auto& X, auto& Y, auto& M, auto&) {
      for (auto row : T::Kernel(M)) {
        const auto tile = T::alloc_shared({8}, T::f32);
        const T::Event full("full"), free("free");
        T::Role("loader", {.threads = 32}, [&] {
          for (auto k : T::Serial(5)) {
            for (auto j : T::Parallel(8)) tile(j) = X(row, 8 * (k - lag) + j) + 1;
            T::set(full);
            T::wait(free);
          }
        });
        T::Role("storer", {.threads = 32}, [&] {
          for (auto k : T::Serial(5)) {
            T::wait(full);
            T::copy(tile, Y(row, 8 * k));
            T::set(free);
          }
        });
      }
    });
  };
  CHECK(relay(0) == "right");
  CHECK_THAT(relay(1), contains("that another role writes"));
}

TEST_CASE_METHOD(InPlace, "a kernel that is wrong in place is refused") {
  const std::string transposed = matrix([](auto& X, auto& Y, auto& M, auto& N) {
    for (auto [x, y] : T::Kernel(T::ceildiv(N, 16), T::ceildiv(M, 16))) {
      const auto tile = T::alloc_shared({16, 16}, T::f32);
      T::copy(X(y * 16, x * 16), tile);
      for (auto [j, i] : T::Parallel(16, 16)) Y(x * 16 + j, y * 16 + i) = tile(i, j);
    }
  });
  CHECK_THAT(transposed,
             contains("k: arguments X and Y are the same view, but in_place_test.cpp:") &&
                 contains("may read an element of X that another block writes as Y at in_place_test.cpp:") &&
                 contains("{.in_place = true}"));
  const auto by_rows = [&](const std::function<void(const T::Tensor&, const T::Tensor&, const T::Expr&)>& body) {
    return matrix([&](auto& X, auto& Y, auto& M, auto&) {
      for (auto row : T::Kernel(M)) body(X, Y, row);
    });
  };
  CHECK_THAT(by_rows([](auto& X, auto& Y, auto& row) {
               for (auto j : T::Parallel(side)) Y(row, j) = X(row, j) + X(row, j + 1);
             }),
             contains("that another iteration writes"));
  CHECK_THAT(by_rows([](auto& X, auto& Y, auto& row) {
               for (auto j : T::Serial(side)) Y(row, j) = X(row, j) - X(row, j - 1);
             }),
             contains("that an earlier iteration writes"));
  CHECK_THAT(by_rows([](auto& X, auto& Y, auto& row) {
               for (auto j : T::Parallel(side)) Y(row, j) = X(row, j) * 2;
               for (auto j : T::Parallel(side)) Y(row, j) += X(row, j);
             }),
             contains("that an earlier statement writes"));
  CHECK_THAT(by_rows([](auto& X, auto& Y, auto& row) { Y(row, 0) = 1, X(row, 0) = 2; }),
             contains("may write one element of both"));
  CHECK_THAT(vector([](auto& X, auto& Y, auto& n) {
               for (auto i : T::Kernel(n)) Y(i) = 0;
               for (auto i : T::Kernel(n)) T::atomic_add(Y(i), X(i));
             }),
             contains("that an earlier kernel writes"));
  // The last tile steps back over its neighbour.
  CHECK_THAT(vector([](auto& X, auto& Y, auto& n) {
               for (auto b : T::Kernel(T::ceildiv(n, 256))) {
                 const T::Expr start = T::min(b * 256, n - 256);
                 for (auto i : T::Parallel(256)) Y(start + i) = X(start + i) + 1;
               }
             }),
             contains("that another block writes"));
}

TEST_CASE_METHOD(InPlace, "what can't be proved right in place can be declared") {
  const InPlaceBody shuffled = [](auto& X, auto& Y, auto& M, auto&) {
    for (auto b : T::Kernel(M)) {
      for (auto j : T::Parallel(side)) Y(b ^ 1, j) = X(b ^ 1, j) + 1;
    }
  };
  CHECK_THAT(matrix(shuffled), contains("declare either Tensor with {.in_place = true}"));
  CHECK(matrix(shuffled, {.in_place = true}) == "right");
}

}  // namespace
}  // namespace tilejit::test
