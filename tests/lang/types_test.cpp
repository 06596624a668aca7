#include <cstdint>
#include <limits>

#include "lang/tracing.hpp"

namespace tilejit::test {
namespace {

/// A value of this type that isn't a constant.
T::Expr value_of(DType dtype) { return T::Scalar("x", dtype); }

void while_tracing(const Body& body) { REQUIRE(kernel_error_of(body) == "no error"); }

std::string text_of(const std::function<T::Expr()>& value) {
  const std::string text = statements_of([&] { T::print("", value()); });
  const std::size_t start = text.find(", ") + 2;
  return text.substr(start, text.size() - start - 1);
}

}  // namespace

TEST_CASE("two values meet in the type that C++ gives them") {
  const auto [a, b, want] = GENERATE(table<DType, DType, DType>({{T::f16, T::f16, T::f32},
                                                                 {T::bf16, T::e4m3, T::f32},
                                                                 {T::f32, T::f64, T::f64},
                                                                 {T::i64, T::f16, T::f32},
                                                                 {T::i8, T::u8, T::i32},
                                                                 {T::u16, T::u16, T::i32},
                                                                 {T::boolean, T::boolean, T::i32},
                                                                 {T::i32, T::u32, T::u32},
                                                                 {T::u32, T::i64, T::i64},
                                                                 {T::i64, T::u64, T::u64}}));
  while_tracing([&] {
    CHECK((value_of(a) + value_of(b)).dtype() == want);
    CHECK(T::max(value_of(b), value_of(a)).dtype() == want);
    CHECK((value_of(a) < value_of(b)).dtype() == T::boolean);
  });
}

TEST_CASE("a C++ number takes the other operand's arithmetic type") {
  while_tracing([] {
    CHECK((value_of(T::f16) * 0.1).dtype() == T::f32);
    CHECK((2 * value_of(T::f64)).dtype() == T::f64);
    CHECK((value_of(T::f32) * T::Expr(0.1)).dtype() == T::f32);
    CHECK((value_of(T::f32) * -T::Expr(0.1)).dtype() == T::f32);
    CHECK((value_of(T::i32) + std::size_t{1}).dtype() == T::i32);
    CHECK((value_of(T::u8) + 300).dtype() == T::i32);
    CHECK((value_of(T::u64) + 1).dtype() == T::u64);
    CHECK((value_of(T::i32) * T::cast(T::i64, 2)).dtype() == T::i64);
  });
}

TEST_CASE("a C++ float never becomes an integer") {
  CHECK(text_of([] { return value_of(T::i32) * 0.5F; }) == "(f32(x) * 0.5:f32)");
  CHECK(text_of([] { return value_of(T::i32) * 2.0; }) == "(f64(x) * 2:f64)");
}

TEST_CASE("a C++ number that doesn't fit is an error") {
  const auto message = [](const std::string& number, const std::string& dtype) {
    return "the number " + number + " doesn't fit in " + dtype + ". Use cast() to choose the types.";
  };
  CHECK(kernel_error_of([] { value_of(T::i32) + (std::int64_t{1} << 31); }) == message("2147483648", "i32"));
  CHECK(kernel_error_of([] { value_of(T::u32) + -1; }) == message("-1", "u32"));
  CHECK(kernel_error_of([] { value_of(T::u64) + -1; }) == message("-1", "u64"));
  CHECK(kernel_error_of([] { value_of(T::i64) & ~std::uint64_t{0}; }) == message("18446744073709551615", "i64"));
  CHECK(kernel_error_of([] { T::alloc_var(T::u8, 256); }) == message("256", "u8"));
  CHECK(kernel_error_of([] { T::alloc_var(T::boolean, 2); }) == message("2", "boolean"));
  CHECK(kernel_error_of([] { T::alloc_var(T::i32, 0.5); }) == message("0.5", "i32"));
  CHECK(kernel_error_of([] { T::alloc_var(T::i64, 0x1p63); }) == message("9.22337e+18", "i64"));
  CHECK(kernel_error_of([] { T::alloc_var(T::i8, -128.0); }) == "no error");
  CHECK(kernel_error_of([] { value_of(T::f32) * 1e40; }) == message("1e+40", "f32"));
  CHECK(kernel_error_of([] { T::alloc_var(T::f16, 70000); }) == message("70000", "f16"));
  CHECK(kernel_error_of([] { T::fill(T::alloc_shared({4}, T::e4m3), -500.F); }) == message("-500", "e4m3"));
  CHECK(kernel_error_of([] { value_of(T::f16) * 70000; }) == "no error");
  CHECK(kernel_error_of([] { T::alloc_var(T::f16, -std::numeric_limits<float>::infinity()); }) == "no error");
}

TEST_CASE("a shift has the type of its left side") {
  while_tracing([] {
    CHECK((value_of(T::u8) << value_of(T::u64)).dtype() == T::i32);
    CHECK((value_of(T::u32) >> 1).dtype() == T::u32);
    CHECK((1 << value_of(T::u64)).dtype() == T::u64);
    CHECK((std::int64_t{1} << value_of(T::i32)).dtype() == T::i64);
  });
}

TEST_CASE("select keeps a type that both sides have") {
  while_tracing([] {
    CHECK(T::select(value_of(T::i32), value_of(T::f16), value_of(T::f16)).dtype() == T::f16);
    CHECK(T::select(value_of(T::i32), value_of(T::f16), 0.0).dtype() == T::f32);
    CHECK(T::select(value_of(T::i32), value_of(T::boolean), false).dtype() == T::boolean);
  });
}

TEST_CASE("math functions compute in floats") {
  CHECK(text_of([] { return T::exp(value_of(T::bf16)); }) == "exp(f32(x))");
  CHECK(text_of([] { return T::sqrt(value_of(T::i32)); }) == "sqrt(f32(x))");
  CHECK(text_of([] { return T::log(value_of(T::i64)); }) == "log(f64(x))");
  CHECK(text_of([] { return T::floor(value_of(T::i64)); }) == "x");
  CHECK(text_of([] { return T::abs(value_of(T::u32)); }) == "x");
  CHECK(text_of([] { return -T::infinity(T::f16); }) == "-inf:f32");
  CHECK(text_of([] { return T::infinity(T::e5m2); }) == "inf:e5m2");
}

TEST_CASE("division of C++ integers gives a C++ integer") {
  STATIC_REQUIRE(T::floordiv(-9, 4) == -3);
  STATIC_REQUIRE(T::floordiv(9, -4) == -3);
  STATIC_REQUIRE(T::floordiv(0, -4) == 0);
  STATIC_REQUIRE(T::floormod(-9, 4) == 3);
  STATIC_REQUIRE(T::floormod(9, -4) == -3);
  STATIC_REQUIRE(T::ceildiv(-9, 4) == -2);
  STATIC_REQUIRE(T::ceildiv(-9, -4) == 3);
  STATIC_REQUIRE(T::ceildiv(std::numeric_limits<int>::max(), 2) == 1 << 30);
  STATIC_REQUIRE(std::is_same_v<decltype(T::ceildiv(std::int64_t{1}, 1)), std::int64_t>);
}

TEST_CASE("type errors name the types") {
  CHECK(kernel_error_of([] { value_of(T::f32) % 2; }) ==
        "% takes integers, but an operand is f32. Convert it with cast() or reinterpret().");
  CHECK(kernel_error_of([] { T::ceildiv(value_of(T::i32), 2.0); }) ==
        "ceildiv takes integers, but an operand is f64. Convert it with cast() or reinterpret().");
  CHECK(kernel_error_of([] { T::reinterpret(T::u32, value_of(T::f16)); }) ==
        "reinterpret: f16 has 16 bits but u32 has 32. First cast() the value to a type of 32 bits.");
  CHECK(kernel_error_of([] { T::reinterpret(T::boolean, value_of(T::u8)); }) ==
        "reinterpret: most bit patterns of u8 are no boolean. Compare with 0 instead.");
  CHECK(kernel_error_of([] { T::infinity(T::e4m3); }) == "e4m3 has no infinity. Use its largest value instead.");
  CHECK(kernel_error_of([] { T::cast(static_cast<DType>(99), 1); }) == "99 is not a DType. Use a name such as f32.");
  CHECK(kernel_error_of([] { value_of(T::i32) / 0; }) == "this integer division is by zero.");
  CHECK(kernel_error_of([] { T::ceildiv(1, 0); }) == "this integer division is by zero.");
  CHECK(kernel_error_of([] {
          T::alloc_shared({4, 4}, T::f32)(0, 1.5);
        }) == "an index must be an integer, but it is f64. Convert it with cast(i32, ...).");
}

}  // namespace tilejit::test
