#include "compiler/codegen/values.hpp"

#include <cmath>
#include <limits>

namespace tilejit::codegen {
namespace {

bool is_narrow_float(DType dtype) { return is_float(dtype) && bits_of(dtype) < 32; }

Code call(std::string_view function, const Code& value) { return {fmt::format("{}({})", function, value.text)}; }

Code float_constant(DType dtype, Bits bits) {
  const double value = to_double(bits, dtype);
  if (is_narrow_float(dtype))
    return {fmt::format("{}({:#x} /* {} */)", type_name(dtype), bits, static_cast<float>(value))};
  const bool small_integer = std::abs(value) <= 1 << 24 && from_double(static_cast<int>(value), dtype) == bits;
  if (small_integer) return {fmt::format("{}({})", dtype, static_cast<int>(value))};
  if (dtype == DType::f32) return {fmt::format("::__uint_as_float({:#x}u /* {} */)", bits, static_cast<float>(value))};
  return {fmt::format("::__longlong_as_double({:#x}ull /* {} */)", bits, value)};
}

Code signed_constant(std::int64_t value, std::int64_t lowest, std::string_view suffix) {
  // The lowest value's magnitude would be a literal of another type.
  if (value == lowest) return {fmt::format("{}{} - 1", value + 1, suffix), Precedence::sum};
  return {fmt::format("{}{}", value, suffix), value < 0 ? Precedence::unary : Precedence::primary};
}

/// An f32 that rounds to the narrow float `to` as `value` does.
Code before_narrowing(Prelude& prelude, const Code& value, DType from, DType to) {
  if (from == DType::f32) return value;
  // An integer that f32 can't hold is beyond the range of every narrow float but these two.
  const bool rounds_twice = from == DType::f64 || (bits_of(from) >= 32 && (to == DType::bf16 || to == DType::e8m0));
  return call(rounds_twice ? prelude.helper("round_to_odd") : "f32", value);
}

/// A value of a packed dtype has a byte to itself.
Code low_bits(const Code& value, DType to) {
  const int bits = bits_of(to);
  if (is_signed_integer(to)) return {fmt::format("i8(i32(u32({0}) << {1}) >> {1})", value.text, 32 - bits)};
  return {fmt::format("u8(u32({}) & {})", value.text, (1 << bits) - 1)};
}

Code float_to_integer(Prelude& prelude, Code value, DType from, DType to) {
  const DType wide = arithmetic_type(to);
  // Only the conversion from 32 bits to 32 bits gives 0 for NaN by itself.
  if (bits_of(from) == 64 || bits_of(to) == 64) value = call(prelude.helper("zero_if_nan"), value);
  Instruction convert = mnemonic(fmt::format("cvt.rzi.{}.{}", ptx_type(wide), from), "$whole, $x",
                                 {result("whole", wide), input("x", from, value.text)});
  convert.pure = true;
  const Code whole{prelude.call(convert)};
  return wide == to ? whole
                    : call(fmt::format("{}<{}, {}>", prelude.helper("saturate"), type_name(to), bits_of(to)), whole);
}

}  // namespace

Code print_constant(DType dtype, Bits bits) {
  if (is_float(dtype)) return float_constant(dtype, bits);
  const auto value = static_cast<std::int64_t>(bits);
  switch (dtype) {
    case DType::boolean: return {bits != 0 ? "true" : "false"};
    case DType::i32: return signed_constant(value, std::numeric_limits<std::int32_t>::min(), "");
    case DType::i64: return signed_constant(value, std::numeric_limits<std::int64_t>::min(), "ll");
    case DType::u32: return {fmt::format("{}u", bits)};
    case DType::u64: return {bits >> 32 == 0 ? fmt::format("{}ull", bits) : fmt::format("{:#x}ull", bits)};
    default: return {fmt::format("{}({})", type_name(dtype), value)};
  }
}

Code print_cast(Prelude& prelude, const Code& value, DType from, DType to) {
  if (from == to) return value;
  if (is_narrow_float(from)) {
    return print_cast(prelude, call(prelude.helper(fmt::format("from_{}", from)), value), DType::f32, to);
  }
  if (is_narrow_float(to)) {
    const Code wide = before_narrowing(prelude, value, from, to);
    return call(prelude.helper(fmt::format("to_{}", to)), wide);
  }
  if (is_float(from) && is_integer(to)) return float_to_integer(prelude, value, from, to);
  return is_packed(to) ? low_bits(value, to) : call(type_name(to), value);
}

Code print_reinterpret(const Code& value, DType from, DType to) {
  if (is_packed(to)) return low_bits(value, to);
  if (from == DType::f32) return call(to == DType::i32 ? "::__float_as_int" : "::__float_as_uint", value);
  if (to == DType::f32) return call(from == DType::i32 ? "::__int_as_float" : "::__uint_as_float", value);
  if (to == DType::f64) return call("::__longlong_as_double", value);
  return call(type_name(to), from == DType::f64 ? call("::__double_as_longlong", value) : value);
}

}  // namespace tilejit::codegen
