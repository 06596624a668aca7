#pragma once
#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tilejit/dtype.hpp>

namespace tilejit {

using detail::dtype_count;

/// Whether a number from a file or a caller is one of the enumerators.
constexpr bool is_known(DType dtype) { return static_cast<int>(dtype) < dtype_count; }

constexpr bool is_float(DType dtype) { return detail::row_of(dtype).exponent_bits > 0; }

constexpr bool is_signed_integer(DType dtype) {
  return detail::row_of(dtype).kind == detail::DTypeKind::signed_integer;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || detail::row_of(dtype).kind == detail::DTypeKind::unsigned_integer;
}

/// Whether several elements share a byte.
constexpr bool is_packed(DType dtype) { return bits_of(dtype) < 8; }
constexpr int elements_in_byte(DType dtype) { return is_packed(dtype) ? 8 / bits_of(dtype) : 1; }
/// What memory is addressed in.
constexpr DType storage_type(DType dtype) { return is_packed(dtype) ? DType::u8 : dtype; }

/// Whether `narrow` is `wide`, or has at most 8 bits and only values that `wide` has too.
bool holds_all_values(DType wide, DType narrow);

/// The type in which arithmetic on `dtype` is done: f32 for narrower floats, i32 for narrower integers and booleans.
constexpr DType arithmetic_type(DType dtype) { return detail::row_of(dtype).arithmetic; }

/// The PTX spelling, without the dot: "s32", "bf16".
constexpr std::string_view ptx_type(DType dtype) { return detail::row_of(dtype).ptx_name; }

/// One value of a dtype that is known from context: a float's bit pattern, a signed integer sign-extended, an unsigned
/// one zero-extended, a boolean as 0 or 1.
using Bits = std::uint64_t;

/// Converts as the GPU does. To a float: nearest even, fp8 saturating. Float to integer: toward zero, saturating, NaN
/// giving 0. Integer to integer: wrapping. To boolean: whether it is non-zero.
Bits convert(Bits value, DType from, DType to);

Bits from_double(double value, DType dtype);
double to_double(Bits value, DType dtype);

/// The value whose pattern is the low bits of `bits`.
Bits from_low_bits(Bits bits, DType dtype);

Bits load_bits(const void* address, DType dtype);
void store_bits(void* address, DType dtype, Bits value);

}  // namespace tilejit

template <>
struct fmt::formatter<tilejit::DType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(tilejit::DType dtype, format_context& context) {
    return fmt::format_to(context.out(), "{}", tilejit::name_of(dtype));
  }
};
