#pragma once
#include <cstdint>
#include <optional>
#include <string_view>

namespace tilejit {

/// Element types. The numbers are stored in files and cross the C ABI, so new types go at the end.
enum class DType : std::uint8_t {
  // clang-format off
  f16, bf16, f32, f64, e4m3, e5m2, i8, u8, i16, u16, i32, u32, i64, u64, boolean,
  i4, u4, i2, u2, e2m1,  ///< Packed along the last dimension, the first element in a byte's low bits.
  e8m0,                  ///< A power of two, as the scales of MX formats are.
  // clang-format on
};

namespace detail {

enum class DTypeKind : std::uint8_t {
  ieee_float,
  finite_float,  ///< No infinities, and one NaN of each sign.
  plain_float,   ///< No infinities and no NaN.
  power_of_two,  ///< No sign, no zero, and one NaN.
  signed_integer,
  unsigned_integer,
  boolean,
};

struct DTypeRow {
  std::string_view name;
  DTypeKind kind;
  int bits;
  int exponent_bits;
  int mantissa_bits;
  DType arithmetic;  ///< The type in which arithmetic on it is done.
  std::string_view ptx_name;
};

/// In the enumerators' order.
inline constexpr DTypeRow dtype_rows[] = {
    {"f16", DTypeKind::ieee_float, 16, 5, 10, DType::f32, "f16"},
    {"bf16", DTypeKind::ieee_float, 16, 8, 7, DType::f32, "bf16"},
    {"f32", DTypeKind::ieee_float, 32, 8, 23, DType::f32, "f32"},
    {"f64", DTypeKind::ieee_float, 64, 11, 52, DType::f64, "f64"},
    {"e4m3", DTypeKind::finite_float, 8, 4, 3, DType::f32, "e4m3"},
    {"e5m2", DTypeKind::ieee_float, 8, 5, 2, DType::f32, "e5m2"},
    {"i8", DTypeKind::signed_integer, 8, 0, 0, DType::i32, "s8"},
    {"u8", DTypeKind::unsigned_integer, 8, 0, 0, DType::i32, "u8"},
    {"i16", DTypeKind::signed_integer, 16, 0, 0, DType::i32, "s16"},
    {"u16", DTypeKind::unsigned_integer, 16, 0, 0, DType::i32, "u16"},
    {"i32", DTypeKind::signed_integer, 32, 0, 0, DType::i32, "s32"},
    {"u32", DTypeKind::unsigned_integer, 32, 0, 0, DType::u32, "u32"},
    {"i64", DTypeKind::signed_integer, 64, 0, 0, DType::i64, "s64"},
    {"u64", DTypeKind::unsigned_integer, 64, 0, 0, DType::u64, "u64"},
    {"boolean", DTypeKind::boolean, 8, 0, 0, DType::i32, "pred"},
    {"i4", DTypeKind::signed_integer, 4, 0, 0, DType::i32, "s4"},
    {"u4", DTypeKind::unsigned_integer, 4, 0, 0, DType::i32, "u4"},
    {"i2", DTypeKind::signed_integer, 2, 0, 0, DType::i32, "s2"},
    {"u2", DTypeKind::unsigned_integer, 2, 0, 0, DType::i32, "u2"},
    {"e2m1", DTypeKind::plain_float, 4, 2, 1, DType::f32, "e2m1"},
    {"e8m0", DTypeKind::power_of_two, 8, 8, 0, DType::f32, "ue8m0"},
};

inline constexpr int dtype_count = sizeof dtype_rows / sizeof(DTypeRow);

/// Stands in for a number that is no dtype, until the check that names the argument refuses it.
inline constexpr DTypeRow unknown_dtype{"unknown", DTypeKind::unsigned_integer, 8, 0, 0, DType::i32, "unknown"};

constexpr const DTypeRow& row_of(DType dtype) {
  return static_cast<int>(dtype) < dtype_count ? dtype_rows[static_cast<int>(dtype)] : unknown_dtype;
}

[[noreturn]] void refuse_size_of(DType dtype);

}  // namespace detail

/// Bits in one element.
constexpr int bits_of(DType dtype) { return detail::row_of(dtype).bits; }

/// Bytes that hold `count` packed elements.
constexpr std::int64_t bytes_for(DType dtype, std::int64_t count) {
  return count / 8 * bits_of(dtype) + (count % 8 * bits_of(dtype) + 7) / 8;
}

/// Bytes in one element. Throws for a type that doesn't fill whole bytes.
constexpr int size_of(DType dtype) {
  const int bits = bits_of(dtype);
  if (bits % 8 != 0) detail::refuse_size_of(dtype);
  return bits / 8;
}

/// The enumerator's spelling, such as "bf16".
std::string_view name_of(DType dtype);
/// The reverse.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace tilejit
