#include <bit>
#include <cmath>
#include <limits>

#include "base/dtype.hpp"
#include "compiler/ir/scalar_ops.hpp"
#include "support/test.hpp"

namespace tilejit {
namespace {

using enum DType;
using ir::Op;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

std::int64_t on_integers(Op op, std::int64_t a, std::int64_t b, DType dtype = i32) {
  return static_cast<std::int64_t>(ir::evaluate(op, dtype, dtype, a, b));
}

double on_floats(Op op, double a, double b = 0) {
  return to_double(ir::evaluate(op, f32, f32, from_double(a, f32), from_double(b, f32)), f32);
}

TEST_CASE("each dtype's row is in its place and adds up") {
  CHECK(name_of(boolean) == "boolean");
  CHECK(parse_dtype("e5m2") == e5m2);
  for (const detail::DTypeRow& row : detail::dtype_rows) {
    const DType dtype = parse_dtype(row.name).value();
    CAPTURE(row.name);
    CHECK(row.exponent_bits + row.mantissa_bits == (!is_float(dtype)       ? 0
                                                    : dtype == DType::e8m0 ? row.bits
                                                                           : row.bits - 1));
    CHECK(is_float(row.arithmetic) == is_float(dtype));
    CHECK(bytes_for(dtype, 24) == 3 * row.bits);
  }
  CHECK_FALSE(is_known(static_cast<DType>(dtype_count)));
}

TEST_CASE("narrow floats have their published values") {
  CHECK(to_double(0x3c00, f16) == 1);
  CHECK(to_double(0xfbff, f16) == -65504);
  CHECK(to_double(0x0001, f16) == 0x1p-24);
  CHECK(to_double(0x7c00, f16) == infinity);
  CHECK(to_double(0x7e, e4m3) == 448);
  CHECK(to_double(0x01, e4m3) == 0x1p-9);
  CHECK(std::isnan(to_double(0xff, e4m3)));
  CHECK(to_double(0x7b, e5m2) == 57344);
  for (Bits bits = 0; bits <= 0x7f80; ++bits) REQUIRE(to_double(bits, bf16) == to_double(bits << 16, f32));
  for (Bits bits = 0; bits <= 0x7c; ++bits) REQUIRE(to_double(bits, e5m2) == to_double(bits << 8, f16));
}

TEST_CASE("every gap between narrow floats rounds to nearest, ties to even") {
  const DType dtype = GENERATE(f16, bf16, e4m3, e5m2);
  const Bits sign = Bits{1} << (8 * size_of(dtype) - 1);
  for (Bits low = 0; std::isfinite(to_double(low + 1, dtype)); ++low) {
    const double middle = (to_double(low, dtype) + to_double(low + 1, dtype)) / 2;
    REQUIRE(from_double(-to_double(low, dtype), dtype) == (low | sign));
    REQUIRE(from_double(std::nextafter(middle, 0), dtype) == low);
    REQUIRE(from_double(middle, dtype) == low + low % 2);
    REQUIRE(from_double(std::nextafter(middle, infinity), dtype) == low + 1);
  }
}

TEST_CASE("16-bit floats overflow to infinity and fp8 saturates") {
  CHECK(from_double(65519.99, f16) == 0x7bff);
  CHECK(from_double(65520, f16) == 0x7c00);
  CHECK(from_double(-1e300, bf16) == 0xff80);
  CHECK(from_double(-1e-300, f16) == 0x8000);
  CHECK(from_double(465, e4m3) == 0x7e);
  CHECK(from_double(-infinity, e4m3) == 0xfe);
  CHECK(from_double(infinity, e5m2) == 0x7b);
  for (const DType dtype : {f16, bf16, f32, f64, e4m3, e5m2})
    CHECK(std::isnan(to_double(from_double(nan, dtype), dtype)));
}

TEST_CASE("a 64-bit integer is rounded only once") {
  // Through a double the last 1 would be lost, and the tie would then round down.
  CHECK(to_double(convert((Bits{1} << 60) + (Bits{1} << 52) + 1, i64, bf16), bf16) == 0x1p60 + 0x1p53);
  CHECK(to_double(convert(-((Bits{1} << 60) + (Bits{1} << 36) + 1), i64, f32), f32) == -(0x1p60 + 0x1p37));
  CHECK(to_double(convert((Bits{1} << 60) + (Bits{1} << 36), u64, f32), f32) == 0x1p60);
  CHECK(to_double(convert(~Bits{0}, u64, f32), f32) == 0x1p64);
  CHECK(to_double(convert((Bits{1} << 53) + 3, i64, f64), f64) == 0x1p53 + 4);
}

TEST_CASE("conversions to integers truncate, saturate or wrap") {
  CHECK(from_double(-2.9, i32) == static_cast<Bits>(-2));
  CHECK(from_double(-2.9, u16) == 0);
  CHECK(from_double(300, i8) == 127);
  CHECK(from_double(-300, i8) == static_cast<Bits>(-128));
  CHECK(from_double(0x1p63, i64) == (Bits{1} << 63) - 1);
  CHECK(from_double(infinity, u64) == ~Bits{0});
  CHECK(from_double(nan, i32) == 0);
  CHECK(from_double(nan, boolean) == 1);
  CHECK(from_double(-0.0, boolean) == 0);
  CHECK(convert(200, i32, i8) == static_cast<Bits>(-56));
  CHECK(convert(-1, i8, u32) == 0xffffffff);
  CHECK(convert(256, i32, boolean) == 1);
}

TEST_CASE("dtype names parse back") {
  for (int number = 0; number <= static_cast<int>(boolean); ++number) {
    CHECK(parse_dtype(name_of(static_cast<DType>(number))) == static_cast<DType>(number));
  }
  CHECK(name_of(e5m2) == "e5m2");
  CHECK_FALSE(parse_dtype("f128"));
}

TEST_CASE("integer arithmetic wraps and divides as documented") {
  constexpr std::int64_t lowest = std::numeric_limits<std::int32_t>::min();
  CHECK(on_integers(Op::subtract, lowest, 1) == -lowest - 1);
  CHECK(on_integers(Op::abs, lowest, 0) == lowest);
  CHECK(on_integers(Op::divide, lowest, -1) == lowest);
  CHECK(on_integers(Op::divide, -9, 4) == -2);
  CHECK(on_integers(Op::remainder, -9, 4) == -1);
  CHECK(on_integers(Op::floor_div, -9, 4) == -3);
  CHECK(on_integers(Op::floor_mod, -9, 4) == 3);
  CHECK(on_integers(Op::floor_mod, 9, -4) == -3);
  CHECK(on_integers(Op::shift_left, 1, 32) == 0);
  CHECK(on_integers(Op::shift_right, -8, -1) == -1);
  CHECK(on_integers(Op::shift_right, 0x80000000, 40, u32) == 0);
  CHECK(on_integers(Op::negate, 1, 0, u32) == 0xffffffff);
  CHECK(ir::evaluate(Op::less, boolean, u64, 1, ~Bits{0}) == 1);
  CHECK(ir::evaluate(Op::reinterpret, i16, f16, 0xbc00, 0) == static_cast<Bits>(-0x4400));
}

TEST_CASE("minimum and maximum treat NaN and zeros as documented") {
  CHECK(on_floats(Op::max, nan, 2) == 2);
  CHECK(on_floats(Op::min, 2, nan) == 2);
  CHECK(std::isnan(on_floats(Op::max_nan, 2, nan)));
  CHECK(std::isnan(on_floats(Op::min_nan, nan, 2)));
  CHECK(std::signbit(on_floats(Op::min, 0.0, -0.0)));
  CHECK_FALSE(std::signbit(on_floats(Op::max, -0.0, 0.0)));
  CHECK(on_floats(Op::round, 2.5) == 2);
}

}  // namespace
}  // namespace tilejit
