#include "base/dtype.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace tilejit {
namespace {

/// A float of 4 to 16 bits. Magnitudes are bit patterns without the sign, so they order as their values do.
struct NarrowFloat {
  int fraction_bits;
  int bias;
  Bits sign;
  Bits largest;   ///< The greatest finite magnitude.
  Bits infinity;  ///< 0 if the format has none.
  Bits overflow;  ///< What too great a magnitude becomes.
};

constexpr NarrowFloat format_of(DType dtype) {
  const detail::DTypeRow& row = detail::row_of(dtype);
  const Bits sign = Bits{1} << (row.bits - 1);
  const Bits infinity = row.kind == detail::DTypeKind::ieee_float ? sign - (Bits{1} << row.mantissa_bits) : 0;
  const Bits largest = infinity != 0 ? infinity - 1 : sign - (row.kind == detail::DTypeKind::plain_float ? 1 : 2);
  const bool saturates = row.bits < 16;
  return {row.mantissa_bits, (1 << (row.exponent_bits - 1)) - 1, sign, largest,
          infinity,          saturates ? largest : infinity};
}

constexpr int double_fraction_bits = 52;
constexpr int double_bias = 1023;

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<Bits>(exponent + double_bias) << double_fraction_bits);
}

double widen(Bits value, const NarrowFloat& format) {
  const Bits magnitude = value & (format.sign - 1);
  double result = std::numeric_limits<double>::quiet_NaN();
  if (magnitude <= format.largest) {
    const int exponent = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
    const Bits significand = magnitude - (static_cast<Bits>(exponent - 1) << format.fraction_bits);
    result = static_cast<int>(significand) * power_of_two(exponent - format.bias - format.fraction_bits);
  } else if (magnitude == format.infinity) {
    result = std::numeric_limits<double>::infinity();
  }
  return (value & format.sign) != 0 ? -result : result;
}

Bits narrow(double value, const NarrowFloat& format) {
  if (std::isnan(value)) return format.sign - 1;
  const Bits sign = std::signbit(value) ? format.sign : 0;
  const Bits pattern = std::bit_cast<Bits>(std::abs(value));
  const int exponent = static_cast<int>(pattern >> double_fraction_bits) - double_bias + format.bias;
  const int dropped = double_fraction_bits - format.fraction_bits + std::max(1 - exponent, 0);
  if (dropped > double_fraction_bits + 1) return sign;

  constexpr Bits leading_one = Bits{1} << double_fraction_bits;
  const Bits significand = (pattern & (leading_one - 1)) | leading_one;
  const Bits odd = (significand >> dropped) & 1;
  const Bits rounded = (significand + (Bits{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading one, and any carry out of the significand, add into the exponent field.
  const Bits magnitude = (static_cast<Bits>(std::max(exponent - 1, 0)) << format.fraction_bits) + rounded;
  return sign | (magnitude > format.largest ? format.overflow : magnitude);
}

constexpr Bits power_bias = 127, power_nan = 255;

/// Of the magnitude. Ties go up.
Bits nearest_power_of_two(double value) {
  if (std::isnan(value)) return power_nan;
  const Bits exponent =
      (std::bit_cast<Bits>(std::abs(value)) + (Bits{1} << (double_fraction_bits - 1))) >> double_fraction_bits;
  constexpr Bits least = double_bias - power_bias;
  return std::clamp(exponent, least, least + power_nan - 1) - least;
}

Bits wrap(Bits value, DType dtype) {
  const int unused = 64 - bits_of(dtype);
  if (is_signed_integer(dtype)) return static_cast<Bits>(static_cast<std::int64_t>(value << unused) >> unused);
  return value << unused >> unused;
}

Bits truncate_and_saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(dtype);
  const int magnitude_bits = bits_of(dtype) - static_cast<int>(is_signed);
  const Bits largest = ~Bits{0} >> (64 - magnitude_bits);
  const double limit = power_of_two(magnitude_bits);
  if (value >= limit) return largest;
  if (!is_signed) return value <= 0 ? 0 : static_cast<Bits>(value);
  return value <= -limit ? ~largest : static_cast<Bits>(static_cast<std::int64_t>(value));
}

/// Rounds to odd where the integer has more digits than a double, so that rounding the result again is exact.
double round_to_odd(Bits value, DType dtype) {
  const bool negative = is_signed_integer(dtype) && static_cast<std::int64_t>(value) < 0;
  Bits magnitude = negative ? -value : value;
  constexpr Bits spare = (Bits{1} << (63 - double_fraction_bits)) - 1;
  if (magnitude >> (double_fraction_bits + 1) != 0) magnitude = (magnitude | ((magnitude & spare) + spare)) & ~spare;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

template <class Word>
Bits load_word(const void* address) {
  Word word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

template <class Word>
void store_word(void* address, Bits value) {
  const auto word = static_cast<Word>(value);
  std::memcpy(address, &word, sizeof word);
}

}  // namespace

void detail::refuse_size_of(DType dtype) {
  fail("an element of {} has {} bits, and so no size in bytes. Use bits_of or bytes_for.", dtype, bits_of(dtype));
}

std::string_view name_of(DType dtype) { return detail::row_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* const found = std::ranges::find(detail::dtype_rows, name, &detail::DTypeRow::name);
  if (found == std::end(detail::dtype_rows)) return std::nullopt;
  return static_cast<DType>(found - std::begin(detail::dtype_rows));
}

Bits convert(Bits value, DType from, DType to) {
  if (from == to) return value;
  if (is_float(from) || to == DType::f64) return from_double(to_double(value, from), to);
  if (is_float(to)) return from_double(round_to_odd(value, from), to);
  return to == DType::boolean ? static_cast<Bits>(value != 0) : wrap(value, to);
}

Bits from_double(double value, DType dtype) {
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (dtype == DType::f64) return std::bit_cast<Bits>(value);
  if (dtype == DType::e8m0) return nearest_power_of_two(value);
  if (is_float(dtype)) return narrow(value, format_of(dtype));
  return dtype == DType::boolean ? static_cast<Bits>(value != 0) : truncate_and_saturate(value, dtype);
}

double to_double(Bits value, DType dtype) {
  if (dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(value));
  if (dtype == DType::f64) return std::bit_cast<double>(value);
  if (dtype == DType::e8m0)
    return value == power_nan ? std::nan("") : power_of_two(static_cast<int>(value - power_bias));
  if (is_float(dtype)) return widen(value, format_of(dtype));
  return is_signed_integer(dtype) ? static_cast<double>(static_cast<std::int64_t>(value)) : static_cast<double>(value);
}

bool holds_all_values(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (bits_of(narrow) > 8) return false;
  for (Bits pattern = 0; pattern < Bits{1} << bits_of(narrow); ++pattern) {
    const Bits value = from_low_bits(pattern, narrow);
    const double before = to_double(value, narrow), after = to_double(convert(value, narrow, wide), wide);
    if (before != after && !(std::isnan(before) && std::isnan(after))) return false;
  }
  return true;
}

Bits from_low_bits(Bits bits, DType dtype) {
  return dtype == DType::boolean ? static_cast<Bits>((bits & 0xff) != 0) : wrap(bits, dtype);
}

Bits load_bits(const void* address, DType dtype) {
  const int size = size_of(dtype);
  const Bits value = size == 4   ? load_word<std::uint32_t>(address)
                     : size == 2 ? load_word<std::uint16_t>(address)
                     : size == 1 ? load_word<std::uint8_t>(address)
                                 : load_word<std::uint64_t>(address);
  return from_low_bits(value, dtype);
}

void store_bits(void* address, DType dtype, Bits value) {
  switch (size_of(dtype)) {
    case 1: return store_word<std::uint8_t>(address, value);
    case 2: return store_word<std::uint16_t>(address, value);
    case 4: return store_word<std::uint32_t>(address, value);
    default: return store_word<std::uint64_t>(address, value);
  }
}

}  // namespace tilejit
