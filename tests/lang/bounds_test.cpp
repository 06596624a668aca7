// Accesses outside a tile, and stores that race: refused where that is certain, and only there.
#include "lang/tracing.hpp"

namespace tilejit::test {
namespace {

using TileBody = std::function<void(const T::Tile& a, const T::Expr& unknown)>;

/// The first sentence of the error for a body that has a tile of 16 and a value that only a launch knows.
std::string verdict(const TileBody& body) {
  const std::string message =
      kernel_error_of([&] { body(T::alloc_shared({16}, T::i32, "a"), T::Scalar("n", T::i32)); });
  return message.substr(0, message.find(". "));
}

std::string outside(const std::string& access, const std::string& when = "") {
  return access + " is outside dimension 0 of a (16 i32, HERE)" + when;
}

}  // namespace

TEST_CASE("a slice past a tile's end is an error") {
  CHECK(kernel_error_of([] { T::fill(T::alloc_shared({16}, T::i32)(T::slice(12, 8)), 1); }) ==
        "a slice of 8 from 12 is outside dimension 0 of shared0 (16 i32, HERE). Keep it within the tile, or guard it "
        "with If or select.");

  const int start = GENERATE(-1, 9, 12);
  const bool in_registers = GENERATE(false, true);
  using Pair = std::function<void(const T::Region&, const T::Region&)>;
  const std::vector<Pair> operations{[](auto& bad, auto& good) { T::copy(bad, good); },
                                     [](auto& bad, auto& good) { T::copy(good, bad); },
                                     [](auto& bad, auto& good) { T::cumsum(good, bad); },
                                     [](auto& bad, auto& good) { T::atomic_add(good, bad); },
                                     [](auto& bad, auto& good) { T::gemm(bad, bad, good); },
                                     [](auto& bad, auto&) { T::clear(bad); },
                                     [](auto& bad, auto&) { T::print("tile", bad); },
                                     [](auto& bad, auto&) { T::reduce_sum(bad, T::alloc_shared({8}, T::f16)); }};
  for (const Pair& operation : operations) {
    const std::string message = kernel_error_of([&] {
      const T::Tile a = in_registers ? T::alloc_fragment({8, 16}, T::f16, "a") : T::alloc_shared({8, 16}, T::f16, "a");
      operation(a(T::all, T::slice(start, 8)), T::alloc_shared({8, 8}, T::f16));
    });
    CHECK_THAT(message, contains("a slice of 8 from " + std::to_string(start) + " is outside dimension 1 of a"));
  }
}

TEST_CASE("an access that some iteration takes outside is an error") {
  CHECK(verdict([](auto& a, auto&) { a(16) = 0; }) == outside("index 16"));
  CHECK(verdict([](auto& a, auto&) { T::atomic_add(a(-1), 1); }) == outside("index -1"));
  CHECK(verdict([](auto& a, auto&) {
          for (auto i : T::Parallel(16)) T::print("", a(i + 1));
        }) == outside("index 16", " when i = 15"));
  CHECK(verdict([](auto& a, auto&) {
          for (auto [i, j] : T::Parallel(4, 5)) T::print("", a(4 * i - j));
        }) == outside("index -4", " when i = 0, j = 4"));
  CHECK(verdict([](auto& a, auto&) {
          for (auto k : T::Serial(3)) T::clear(a(T::slice(8 * k, 8)));
        }) == outside("a slice of 8 from 16", " when k = 2"));
  CHECK(verdict([](auto& a, auto&) {
          for (auto i : T::Parallel(17)) T::If(i > 0, [&] { a(i) = 0; });
        }) == outside("index 16", " when i = 16"));
}

TEST_CASE("under an unknown condition an access must be outside for every value") {
  CHECK(verdict([](auto& a, auto& n) { T::If(n > 0, [&] { a(16) = 0; }); }) == outside("index 16"));
  CHECK(verdict([](auto& a, auto& n) { a(T::max(n, 16)) = 0; }) == outside("index max(n, 16)"));
  CHECK(verdict([](auto& a, auto& n) {
          for (auto i : T::Parallel(32)) T::If(i < n, [&] { a(i) = 0; });
        }) == "no error");
  CHECK(verdict([](auto& a, auto& n) {
          for (auto k : T::Serial(T::min(n, 32))) a(k) = 0;
        }) == "no error");
  CHECK(verdict([](auto& a, auto& n) { a(n) = 0; }) == "no error");
}

TEST_CASE("an access that its condition keeps inside is accepted") {
  CHECK(verdict([](auto& a, auto&) {
          for (auto i : T::Parallel(16)) {
            T::print("", T::select(i < 15, a(i + 1), 0), T::select(i == 0, 0, a(i - 1)));
            T::print("", i > 0 && a(i - 1) > 0, i == 15 || a(i + 1) > 0);
            T::If(i < 8, [&] { T::print("", a(i + 8)); }).Else([&] { T::print("", a(i - 8)); });
          }
        }) == "no error");
  CHECK(verdict([](auto& a, auto&) {
          for (auto k : T::Serial(1)) T::If(k > 0, [&] { a(k - 1) = 0; });
          for (auto k : T::Serial(0)) a(k - 1) = 0;
          for (auto k : T::Serial(16)) {
            for (auto n : T::Serial(k)) a(k - 1 - n) = 0;
          }
        }) == "no error");
}

TEST_CASE("iterations that are certain to store to one element are a race") {
  CHECK(kernel_error_of([] {
          const T::Tile sum = T::alloc_fragment({4}, T::i32, "sum");
          for (auto [i, j] : T::Parallel(4, 8)) sum(i) += j;
        }) ==
        "this store to sum (4 i32, HERE) is a race: its position doesn't depend on index 1 of the Parallel at HERE, "
        "so 8 iterations write each element. Combine values with reduce_sum, reduce_max or an atomic, or move "
        "the store out of that loop.");
  CHECK_THAT(verdict([](auto& a, auto& n) {
               for (auto i : T::Parallel(8)) {
                 for (auto k : T::Serial(2)) a(a(n) + k) = i;
               }
             }),
             contains("is a race"));
  CHECK(kernel_error_of([] {
          auto sum = T::alloc_var(T::i32, 0, "sum");
          for (auto i : T::Parallel(8)) sum += i;
        }) ==
        "sum (i32, HERE) is declared outside the Parallel at HERE, whose iterations would race to assign it. "
        "Combine values with reduce_sum, reduce_max or an atomic, or declare it inside that loop.");
}

TEST_CASE("a store that may be to different elements is no race") {
  CHECK(verdict([](auto& a, auto&) {
          for (auto [i, j] : T::Parallel(16, 1)) a(i) = 0;
          for (auto i : T::Parallel(16)) T::If(i == 3, [&] { a(0) = 0; });
          for (auto i : T::Parallel(15)) a(T::atomic_add(a(15), 1)) = i;
          for (auto i : T::Parallel(16)) a(T::alloc_var(T::i32, 15 - i)) = 0;
          for (auto i : T::Parallel(8)) {
            for (auto k : T::Serial(2 * i, 2 * i + 2)) a(k) = 0;
          }
        }) == "no error");
}

}  // namespace tilejit::test
