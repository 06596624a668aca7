// Expressions.
#include <fmt/format.h>

#include <cmath>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

/// Arithmetic in an unsigned type may wrap around.
Value bounded(const Expr& expr, double bound) {
  return {expr, expr.dtype() == T::u32 || expr.dtype() == T::u64 ? unbounded : bound};
}

Expr as_integer(const Expr& expr) { return is_integer(expr.dtype()) ? expr : T::cast(T::i32, expr); }

}  // namespace

DType Generator::any_dtype() {
  if (choose_.one_in(3)) return static_cast<DType>(choose_.between(0, static_cast<int>(T::boolean)));
  return choose_.pick({T::f32, T::f32, T::f16, T::f16, T::bf16, T::i32});
}

Value Generator::tamed(const Value& value, double limit) {
  if (value.bound <= limit) return value;
  const int half = static_cast<int>(std::min(limit, 15.0));
  return {T::floormod(T::cast(T::i32, value.expr), 2 * half + 1) - half, static_cast<double>(half)};
}

Value Generator::converted(const Value& value, DType dtype, double limit) {
  const double bound = converted_bound(value.bound, value.expr.dtype(), dtype);
  if (bound <= limit) return {T::cast(dtype, value.expr), bound};
  const Value less = tamed({value.expr, unbounded}, std::min(limit, exact_limit(dtype)));
  return {T::cast(dtype, is_unsigned(dtype) ? T::abs(less.expr) : less.expr), less.bound};
}

Value Generator::scalar_argument(DType dtype, int low, int high) {
  const int value = choose_.between(low, high);
  arguments_.push_back({fmt::format("n{}", arguments_.size()), dtype, value, value});
  return {T::Scalar(arguments_.back().name, dtype), static_cast<double>(std::max(-low, high))};
}

Expr Generator::index_below(int count) {
  const auto from_counter = [&] { return (choose_.pick(counters_).index + 1) % count; };
  const auto from_table = [&] {
    return Expr(tensor({1}, choose_.pick({T::i32, T::i32, T::i64, T::u16}), Use::read, 0, count - 1).at({0}));
  };
  return T::cast(T::i32, choose_.one_of<Expr>({
                             {2, [&] { return choose_.below(count); }},
                             {3, from_counter},
                             {3, from_table},
                             {1, [&] { return scalar_argument(T::i32, 0, count - 1).expr; }},
                             {2, [&] { return T::floormod(T::cast(T::i32, uniform_value().expr), count); }},
                         }));
}

Expr Generator::condition() {
  return choose_.one_of<Expr>({{3, [&] { return index_below(3) != 1; }},
                               {1, [&] { return choose_.pick(counters_).index == 0; }},
                               {1, [&] { return choose_.pick(counters_).index > 0; }}});
}

Value Generator::uniform_value() {
  const auto from_counter = [&] {
    const Counter counter = choose_.pick(counters_);
    return Value{counter.index, static_cast<double>(counter.count)};
  };
  const auto from_argument = [&] {
    const DType dtype = any_dtype();
    return dtype == T::boolean ? Value{true, 1} : scalar_argument(dtype, is_unsigned(dtype) ? 0 : -3, 3);
  };
  const auto from_tile = [&] {
    const Window tile = choose_.pick(tiles_);
    Position position;
    for (const int extent : tile.shape())
      position.push_back(choose_.one_in(4) ? index_below(extent) : Expr(choose_.below(extent)));
    spend(product(tile.shape()));
    return Value{tile.at(position), tile.bound};
  };
  return choose_.one_of<Value>({{2, from_counter},
                                {1, from_argument},
                                {values_.empty() ? 0 : 6, [&] { return choose_.pick(values_); }},
                                {tiles_.empty() ? 0 : 2, from_tile}});
}

Value Generator::combination(const std::vector<Value>& leaves, int depth) {
  const int room = depth > 0 ? 1 : 0;
  const auto deeper = [&] { return combination(leaves, depth - 1); };
  const auto pair = [&] {
    const Value left = deeper();
    return binary(left, deeper());
  };
  const auto selection = [&] {
    const std::array parts{tamed(deeper(), moderate), deeper(), deeper()};
    const Value a = tamed(parts[1], moderate);
    const Value b = tamed(parts[2], moderate);
    return bounded(T::select(parts[0].expr > 0, a.expr, b.expr), std::max(a.bound, b.bound));
  };
  const auto constant = [&] { return Value{T::cast(T::i32, choose_.between(-3, 3)), 3}; };
  return choose_.one_of<Value>({{5, [&] { return choose_.pick(leaves); }},
                                {1, constant},
                                {8 * room, pair},
                                {3 * room, [&] { return unary(deeper()); }},
                                {room, selection}});
}

Value Generator::unary(const Value& operand) {
  const auto [x, bound] = tamed(operand, moderate);
  switch (choose_.below(11)) {
    case 0: return bounded(-x, bound);
    case 1: return {T::abs(x), bound};
    case 2: return {!x, 1};
    case 3: return bounded(~as_integer(x), bound + 1);
    case 4: return {T::floor(T::cast(T::f32, x) / 3), bound};
    case 5: return {T::round(T::cast(T::f64, x) / 2), bound};
    // Through an integer, since the sign of a float's zero depends on the order of a sum.
    case 6: return {T::reinterpret(T::i16, T::cast(T::f16, T::cast(T::i32, x))), 1 << 15};
    case 7: return math(operand);
    case 8:
      return {T::popcount(as_integer(x)) - T::count_leading_zeros(as_integer(x)) + T::dot4(as_integer(x), 0x01ff02),
              512};
    case 9: return {T::cast(T::i32, T::random_bits(7, 1, T::abs(as_integer(x))) % 5), 4};
    default: return converted(operand, any_dtype(), unbounded);
  }
}

/// No function comes within its error of a tie at these few arguments, so rounding hides the error.
Value Generator::math(const Value& operand) {
  using Function = Expr (*)(const T::Operand&);
  constexpr double scale = 16;
  const Expr x = T::cast(choose_.one_in(8) ? T::f64 : T::f32, tamed(operand, small).expr);
  const auto of_any = [&] {
    return choose_.pick<Function>(
        {T::exp, T::exp2, T::fast_exp, T::tanh, T::fast_tanh, T::sigmoid, T::erf, T::sin, T::cos, T::expm1})(x);
  };
  const auto of_positive = [&] {
    return choose_.pick<Function>({T::sqrt, T::rsqrt, T::log, T::log2, T::log1p})(T::abs(x) + 1);
  };
  return {T::round(choose_.one_of<Expr>({{2, of_any}, {1, of_positive}}) * scale), std::ceil(std::exp(small) * scale)};
}

Value Generator::binary(const Value& left, const Value& right) {
  const auto [a, a_bound] = tamed(left, moderate);
  const auto [b, b_bound] = tamed(right, moderate);
  const double larger = std::max(a_bound, b_bound);
  const Expr i = as_integer(a);
  const Expr j = as_integer(b);
  // Never zero, and at most 9 in magnitude.
  const auto divisor = [&]() -> Expr {
    if (choose_.one_in(3)) return (T::cast(T::i32, j) % 8) | 1;
    return T::cast(T::i32, choose_.pick({2, 3, 4, 8, 1, 6, -2, -3}));
  };
  switch (choose_.weighted({8, 4, 4, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1})) {
    case 0: return bounded(a + b, a_bound + b_bound);
    case 1: return bounded(a - b, a_bound + b_bound);
    case 2: return bounded(a * b, a_bound * b_bound);
    case 3: return bounded(T::max(a, b, {choose_.one_in(3)}), larger);
    case 4: return bounded(T::min(a, b, {choose_.one_in(3)}), larger);
    case 5: return bounded(i / divisor(), a_bound);
    case 6: return bounded(i % divisor(), a_bound);
    case 7: return bounded(T::floordiv(i, divisor()), a_bound);
    case 8: return bounded(T::floormod(i, divisor()), 9);
    case 9: return bounded(T::ceildiv(i, divisor()), a_bound);
    case 10: return bounded(i & j, 2 * larger);
    case 11: return bounded(i | j, 2 * larger);
    case 12: return bounded(i ^ j, 4 * larger);
    case 13: return bounded(i << (j & 3), 8 * a_bound);
    case 14: return bounded(i >> j, a_bound);
    case 15: return {choose_.pick({a < b, a <= b, a == b, a != b}), 1};
    case 16: return {choose_.pick({a > 0 && b, a >= 1 || b}), 1};
    case 17: return bounded(T::clamp(a, T::min(b, 0), 3), larger + 3);
    default: {
      static const T::DeviceFunction blend("blend", "__device__ float blend(float a, int b) { return a - 2 * b; }",
                                           T::f32, {T::f32, T::i32}, [](auto in) { return in[0] - 2 * in[1]; });
      return {blend(a, b), a_bound + 2 * b_bound};
    }
  }
}

}  // namespace tilejit::fuzz
