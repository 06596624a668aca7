#pragma once
#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tilejit/dtype.hpp>

namespace tilejit {

constexpr bool is_float(DType dtype) { return dtype <= DType::e5m2; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
constexpr bool is_signed_integer(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64;
}

/// The type in which arithmetic on `dtype` is done: f32 for narrower floats, i32 for narrower integers and booleans.
constexpr DType arithmetic_type(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_float(dtype) ? DType::f32 : DType::i32;
}

std::optional<DType> parse_dtype(std::string_view name);

/// One value of a dtype that is known from context: a float's bit pattern, a signed integer sign-extended, an unsigned
/// one zero-extended, a boolean as 0 or 1.
using Bits = std::uint64_t;

/// Converts as the GPU does. To a float: nearest even, fp8 saturating. Float to integer: toward zero, saturating, NaN
/// giving 0. Integer to integer: wrapping. To boolean: whether it is non-zero.
Bits convert(Bits value, DType from, DType to);

Bits from_double(double value, DType dtype);
double to_double(Bits value, DType dtype);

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
