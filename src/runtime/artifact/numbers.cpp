#include "runtime/artifact/numbers.hpp"

#include <cmath>

namespace tilejit {
namespace {

bool is_negative(Bits value, DType dtype) { return is_signed_integer(dtype) && static_cast<std::int64_t>(value) < 0; }

/// Conversion to fp8 saturates, which shows where half the value converts to more than half as much.
bool overflows(double real, DType to) {
  const auto rounded = [&](double value) { return to_double(from_double(value, to), to); };
  const double size = std::abs(real);
  if (std::isinf(size)) return detail::row_of(to).kind != detail::DTypeKind::ieee_float;
  if (std::isinf(rounded(size))) return true;
  return size > 1 && 2 * rounded(size / 2) > rounded(size);
}

}  // namespace

std::optional<Bits> fit_number(Bits value, DType from, DType to) {
  if (from == to) return value;
  if (is_float(to))
    return overflows(to_double(value, from), to) ? std::nullopt : std::optional(convert(value, from, to));
  if (is_float(from)) {
    const double real = to_double(value, from);
    if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63) return std::nullopt;
    value = static_cast<Bits>(static_cast<std::int64_t>(real));
    from = DType::i64;
  }
  if (convert(value, from, to) != value || is_negative(value, from) != is_negative(value, to)) return std::nullopt;
  return value;
}

std::string number_text(Bits value, DType dtype) {
  if (dtype == DType::boolean) return value != 0 ? "true" : "false";
  if (dtype == DType::f64) return fmt::format("{}", to_double(value, dtype));
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(to_double(value, dtype)));
  return is_signed_integer(dtype) ? std::to_string(static_cast<std::int64_t>(value)) : std::to_string(value);
}

}  // namespace tilejit
