#include "compiler/lang/types.hpp"

#include <cmath>
#include <limits>

#include "compiler/ir/print.hpp"
#include "compiler/lang/limits.hpp"
#include "runtime/artifact/numbers.hpp"

namespace tilejit::lang {
namespace {

/// C++'s usual arithmetic conversions, on arithmetic types.
DType wider(DType a, DType b) {
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_signed_integer(a) ? b : a;
}

bool is_negative(const ir::Expr& constant) { return to_double(constant->bits, constant->dtype) < 0; }

bool survives(const ir::Expr& number, const ir::Expr& converted) {
  if (is_float(converted->dtype)) return fit_number(number->bits, number->dtype, converted->dtype).has_value();
  if (is_float(number->dtype)) {
    // Conversion saturates, and the largest 64-bit integers round back to the float just past them.
    const int value_bits = bits_of(converted->dtype) - (is_signed_integer(converted->dtype) ? 1 : 0);
    const double value = to_double(number->bits, number->dtype);
    return value == to_double(converted->bits, converted->dtype) && value < std::ldexp(1.0, value_bits);
  }
  return number->bits == converted->bits && is_negative(number) == is_negative(converted);
}

std::string number_text(const ir::Expr& number) {
  if (is_float(number->dtype)) return fmt::format("{:g}", to_double(number->bits, number->dtype));
  return is_negative(number) ? std::to_string(static_cast<std::int64_t>(number->bits)) : std::to_string(number->bits);
}

}  // namespace

void check_dtype(DType dtype, Location where) {
  if (!is_known(dtype)) fail_at(where, "{} is not a DType. Use a name such as f32.", static_cast<int>(dtype));
}

void check_whole_bytes(std::string_view what, DType dtype, Location where) {
  check_dtype(dtype, where);
  if (is_packed(dtype)) fail_at(where, "{} can't be {}, which is packed. Use {}.", what, dtype, arithmetic_type(dtype));
}

DType common_type(const Term& a, const Term& b) {
  const DType left = arithmetic_type(a.node->dtype);
  const DType right = arithmetic_type(b.node->dtype);
  if (a.is_number == b.is_number || is_float(left) != is_float(right)) return wider(left, right);
  return a.is_number ? right : left;
}

ir::Expr to_type(DType dtype, const Term& value) {
  ir::Expr converted = ir::cast(dtype, value.node);
  if (value.is_number && !survives(value.node, converted)) {
    fail_at(value.where, "the number {} doesn't fit in {}. Use cast() to choose the types.", number_text(value.node),
            dtype);
  }
  return converted;
}

ir::Expr promoted(const Term& value) { return ir::cast(arithmetic_type(value.node->dtype), value.node); }

ir::Expr to_condition(const Term& value) { return ir::cast(DType::boolean, value.node); }

ir::Expr to_index(const Term& value, std::string_view what) {
  if (!is_integer(value.node->dtype)) {
    fail_at(value.where, "{} must be an integer, but it is {}. Convert it with cast(i32, ...).", what,
            value.node->dtype);
  }
  if (value.is_number) return to_type(DType::i32, value);

  using Limits = std::numeric_limits<std::int32_t>;
  ir::Expr index = promoted(value);
  const DType dtype = index->dtype;
  if (dtype != DType::i32) index = ir::apply(ir::Op::min, {index, ir::integer(Limits::max(), dtype)});
  if (dtype == DType::i64) index = ir::apply(ir::Op::max, {index, ir::integer(Limits::min(), dtype)});
  return ir::cast(DType::i32, index);
}

int to_static_extent(const Term& value, std::string_view what) {
  const auto extent = ir::as_integer(to_index(value, what));
  if (!extent) {
    fail_at(value.where, "{} must be known while tracing, but it is {}. Use a C++ integer.", what,
            ir::to_string(value.node));
  }
  if (*extent < 1 || *extent > max_tile_elements) {
    fail_at(value.where, "{} is {}, but it must be from 1 to {}.", what, *extent, max_tile_elements);
  }
  return static_cast<int>(*extent);
}

}  // namespace tilejit::lang
