// Whatever the simplifier says about a random expression must hold at every value of its variables.
#include "compiler/ir/simplify.hpp"

#include <random>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/scalar_ops.hpp"
#include "support/test.hpp"

namespace tilejit::ir {
namespace {

class RandomExpressions {
 public:
  explicit RandomExpressions(int seed) : random_(seed) {
    for (const char* name : {"a", "b", "c"}) {
      const int multiple = pick({1, 1, 1, 2, 8});
      const int low = pick({0, 0, 0, 1, -1, -20}) * multiple;
      const int steps = pick({0, 1, 3, 7, 31, 95, 127});
      const std::int64_t top = Interval{}.max / multiple * multiple;
      const Interval wide{pick<std::int64_t>({0, Interval{}.min}), top};  // a dynamic extent or a loaded value
      vars_.push_back(
          make_var(name, DType::i32, below(6) == 0 ? wide : Interval{low, low + steps * multiple}, multiple));
    }
  }

  Expr number(int depth) {
    if (depth == 0) return below(4) == 0 ? integer(below(41) - 8) : ref(vars_[below(3)]);
    const Expr left = number(depth - 1);
    const Expr constant = integer(pick({1, 2, 3, 4, 6, 8, 12, 16, 32, 64, -1, -4}));
    switch (below(9)) {
      case 0:
      case 1: return left * constant + number(depth - 1);
      case 2:
      case 3: return ir::apply(pick({Op::divide, Op::remainder, Op::floor_div, Op::floor_mod}), {left, constant});
      case 4: return ir::apply(Op::shift_right, {left, integer(below(6))});
      case 5: return ir::apply(Op::bit_and, {left, integer(pick({0, 1, 3, 7, 31, 12, -8}))});
      case 6: return ir::apply(Op::select, {condition(depth - 1), left, number(depth - 1)});
      case 7: return ir::apply(pick({Op::negate, Op::abs, Op::bit_not}), {left});
      default: break;
    }
    const Op op = pick({Op::subtract, Op::multiply, Op::min, Op::max, Op::bit_and, Op::bit_or, Op::bit_xor, Op::divide,
                        Op::remainder, Op::floor_div, Op::floor_mod});
    return ir::apply(op, {left, number(depth - 1)});
  }

  Expr condition(int depth) {
    const Op op = pick({Op::less, Op::less_equal, Op::equal, Op::not_equal});
    return ir::apply(op, {number(depth), number(below(depth + 1))});
  }

  Expr comparison(int depth) { return select(condition(depth), integer(1), integer(0)); }

  /// Most values are at or near an end of their range.
  void choose_values() {
    for (const Var& var : vars_) {
      const std::int64_t steps = (var->range.max - var->range.min) / var->multiple;
      const std::int64_t near = std::min<std::int64_t>(below(128), steps);
      const auto anywhere = static_cast<std::int64_t>(random_()) % (steps + 1);
      values_[var] = var->range.min + pick<std::int64_t>({0, steps, near, steps - near, anywhere}) * var->multiple;
    }
  }

  /// Nothing where the expression divides by zero, or overflows and may not wrap.
  std::optional<std::int64_t> value_of(const Expr& expr, bool wraps) const {
    if (expr->op == Op::constant) return as_integer(expr);
    if (expr->op == Op::variable) return values_.at(expr->var);
    std::array<std::int64_t, 3> in{};
    for (std::size_t at = 0; at < expr->operands.size(); ++at) {
      const auto value = value_of(expr->operands[at], wraps);
      if (!value) return std::nullopt;
      in.at(at) = *value;
    }
    if (expr->op == Op::select) return in[0] != 0 ? in[1] : in[2];
    if (expr->op >= Op::divide && expr->op <= Op::floor_mod && in[1] == 0) return std::nullopt;
    const Bits result = evaluate(expr->op, expr->dtype, DType::i32, in[0], in[1]);
    if (!wraps && result != evaluate(expr->op, DType::i64, DType::i64, in[0], in[1])) return std::nullopt;
    return static_cast<std::int64_t>(result);
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }

  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(static_cast<int>(options.size()))];
  }

  std::mt19937 random_;
  std::vector<Var> vars_;
  std::map<Var, std::int64_t> values_;
};

/// `claim` makes, from an expression, a condition that must hold wherever the expression has a value without
/// overflowing. What the simplifier makes of it may wrap around on the way, as it does on a GPU.
void check_claim(const std::function<Expr(const Expr&)>& claim,
                 Expr (RandomExpressions::*make)(int) = &RandomExpressions::number) {
  constexpr int expressions = 4000;
  constexpr int points = 12;
  int checked = 0;
  for (int seed = 0; seed < expressions; ++seed) {
    RandomExpressions random(seed);
    const Expr expr = (random.*make)(1 + seed % 4);
    const Expr holds = claim(expr);
    for (int point = 0; point < points; ++point) {
      random.choose_values();
      if (!random.value_of(expr, false)) continue;
      const auto result = random.value_of(holds, true);
      if (result == 0) FAIL("seed " << seed << ": " << to_string(holds));
      checked += static_cast<int>(result.has_value());
    }
  }
  CHECK(checked > expressions * points / 2);
}

TEST_CASE("simplifying keeps an expression's value") {
  check_claim([](const Expr& expr) { return equal(expr, simplify(expr)); });
}

TEST_CASE("simplifying keeps a comparison's value") {
  check_claim([](const Expr& expr) { return equal(expr, simplify(expr)); }, &RandomExpressions::comparison);
}

TEST_CASE("an expression stays within its range") {
  check_claim([](const Expr& expr) {
    const auto [low, high] = range_of(expr);
    return select(less(expr, integer(low)), boolean(false), less_equal(expr, integer(high)));
  });
}

TEST_CASE("an expression is a multiple of what it is said to be") {
  check_claim([](const Expr& expr) {
    int divisor = make_var_for("bound", expr)->multiple;
    if (is_multiple(expr, 3)) divisor *= 3;
    return is_zero(expr % divisor);
  });
}

TEST_CASE("the digits of a mixed-radix number come apart") {
  const int low_extent = GENERATE(2, 3, 8, 11, 32);
  const int middle_extent = GENERATE(2, 4, 5, 24);
  const Expr low = ref(make_index("low", low_extent));
  const Expr middle = ref(make_index("middle", middle_extent));
  const Expr high = ref(make_index("high", 7));
  const Expr number = (high * middle_extent + middle) * low_extent + low;
  CHECK(same(simplify(number % low_extent), low));
  CHECK(same(simplify(number / low_extent % middle_extent), middle));
  CHECK(same(simplify(number / low_extent / middle_extent), high));
  CHECK(is_true(simplify(less(number, integer(7 * middle_extent * low_extent)))));
}

}  // namespace
}  // namespace tilejit::ir
