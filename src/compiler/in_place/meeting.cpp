#include "compiler/in_place/meeting.hpp"

#include <bit>

#include "compiler/in_place/digits.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::passes::in_place {
namespace {

using ir::Op;

/// Past these, the rest of a large index counts as unknown.
constexpr int max_nodes = 1000;
constexpr std::size_t max_calls = 48;

/// Keeps the product of two numbers within 64 bits.
bool is_small(const Linear& sum) {
  const auto fits = [](std::int64_t number) { return number >= -(1LL << 31) && number <= 1LL << 31; };
  return fits(sum.constant) && std::ranges::all_of(sum.factors, fits);
}

bool is_tracked(DType dtype) { return is_integer(dtype) && dtype != DType::u64; }

Constraints is_within(const Linear& number, const Linear& start, const Linear& stop) {
  return at_most(start, number) & is_below(number, stop);
}

/// Leaves out the ends of i32's own range, which would only slow the search.
Constraints is_within(const Linear& number, ir::Interval range) {
  constexpr std::int64_t far = 1 << 30;
  return (range.min > -far ? at_most(range.min, number) : Constraints{}) &
         (range.max < far ? at_most(number, range.max) : Constraints{});
}

bool is_power_of_two(std::int64_t number) { return number > 0 && std::has_single_bit(std::uint64_t(number)); }

bool have_no_common_bit(const ir::Expr& high, const ir::Expr& low) {
  const std::int64_t shift = high->op == Op::shift_left ? ir::as_integer(high->operands[1]).value_or(0) : 0;
  return low->dtype == DType::i32 && shift > 0 && shift < 31 && ir::range_of(low).min >= 0 &&
         ir::range_of(low).max < 1 << shift;
}

}  // namespace

Meeting::Meeting(const Accesses& accesses, const Access& write, const Access& other,
                 std::span<const Frame* const> shared)
    : accesses_(accesses), shared_(shared) {
  const std::vector<Linear> written = execute(write, Side::write), touched = execute(other, Side::other);
  for (std::size_t dim = 0; dim < written.size(); ++dim) {
    const Linear extent = value(write.tensor->shape[dim], Side::write);
    const Linear other_extent = value(other.tensor->shape[dim], Side::write);
    known_ &=
        is_equal(written[dim], touched[dim]) & is_equal(extent, other_extent) & is_within(written[dim], 0, extent);
  }
  std::vector<ir::Expr> common;
  for (std::size_t dim = 0; dim < written.size(); ++dim) {
    if (ir::same(write.indices[dim], other.indices[dim])) common.push_back(write.indices[dim]);
  }
  for (const ir::Expr& number : spelled_numbers(common, [&](const ir::Expr& radix) { return is_shared(radix); })) {
    const Linear own = value(number, Side::write);
    known_ &= is_equal(own, value(number, Side::other));
  }
  for (std::size_t later = 0; later < calls_.size(); ++later) {
    for (std::size_t earlier = 0; earlier < later; ++earlier) relate(calls_[earlier], calls_[later]);
  }
}

std::vector<Linear> Meeting::execute(const Access& access, Side side) {
  nodes_ = 0;
  std::vector<Linear> indices;
  for (const ir::Expr& index : access.indices) indices.push_back(value(index, side));
  for (const Frame* frame : std::span(access.place.frames).subspan(side == Side::write ? 0 : shared_.size())) {
    for (const auto& [var, start, stop] : frame->counters) {
      const Linear first = value(start, side), end = value(stop, side);
      known_ &= is_within(value(var, side), first, end);
    }
    if (frame->condition) known_ &= holds(frame->condition, true, side);
  }
  return indices;
}

Constraints Meeting::holds(const ir::Expr& condition, bool truth, Side side) {
  if (++nodes_ > max_nodes) return {};
  const auto& operands = condition->operands;
  switch (condition->op) {
    case Op::constant: return is_equal(static_cast<std::int64_t>(condition->bits), truth ? 1 : 0);
    case Op::variable: {
      const auto found = accesses_.definitions.find(condition->var);
      const bool is_known = found != accesses_.definitions.end() && found->second.value;
      return is_known ? holds(found->second.value, truth, side) : Constraints{};
    }
    case Op::logical_not: return holds(operands[0], !truth, side);
    case Op::logical_and:
    case Op::logical_or: {
      const Constraints first = holds(operands[0], truth, side), second = holds(operands[1], truth, side);
      return (condition->op == Op::logical_and) == truth ? first & second : one_of({first, second});
    }
    default:
      return is_comparison(condition->op) && is_tracked(operands[0]->dtype) ? compares(condition, truth, side)
                                                                            : Constraints{};
  }
}

Constraints Meeting::compares(const ir::Expr& comparison, bool truth, Side side) {
  const Linear a = value(comparison->operands[0], side), b = value(comparison->operands[1], side);
  if (comparison->op == Op::less) return truth ? is_below(a, b) : at_most(b, a);
  if (comparison->op == Op::less_equal) return truth ? at_most(a, b) : is_below(b, a);
  return (comparison->op == Op::equal) == truth ? is_equal(a, b) : one_of({is_below(a, b), is_below(b, a)});
}

bool Meeting::is_shared(const ir::Var& var) const {
  const auto found = accesses_.definitions.find(var);
  return found == accesses_.definitions.end() || std::ranges::count(shared_, found->second.frame) > 0;
}

bool Meeting::is_shared(const ir::Expr& expr) const {
  return !ir::any_node(expr, [&](const ir::Expr& node) { return node->var && !is_shared(node->var); });
}

Linear Meeting::value(const ir::Var& var, Side side) {
  const auto found = accesses_.definitions.find(var);
  const bool is_launch_time = found == accesses_.definitions.end();
  if (is_shared(var)) side = Side::write;
  if (const auto seen = variables_.find({var, side}); seen != variables_.end()) return seen->second;
  const Linear result = is_launch_time || !found->second.value ? fresh() : value(found->second.value, side);
  if (is_launch_time && var->dtype == DType::i32) known_ &= is_within(result, var->range.min, var->range.max + 1);
  return variables_[{var, side}] = result;
}

Linear Meeting::value(const ir::Expr& expr, Side side) {
  if (!is_tracked(expr->dtype) || ++nodes_ > max_nodes) return fresh();
  if (is_shared(expr)) side = Side::write;
  for (const Evaluation& earlier : evaluations_) {
    if (earlier.side == side && ir::same(earlier.expr, expr)) return earlier.result;
  }
  const Linear result = exact_value(expr, side);
  evaluations_.push_back({expr, side, is_small(result) ? result : fresh()});
  return evaluations_.back().result;
}

// Signed arithmetic doesn't overflow, as the language says.
Linear Meeting::exact_value(const ir::Expr& expr, Side side) {
  std::vector<Linear> of;
  if (expr->op == Op::constant) return static_cast<std::int64_t>(expr->bits);
  if (expr->op == Op::variable) return value(expr->var, side);
  if (expr->op >= Op::divide && expr->op <= Op::floor_mod) return division(expr, side);
  for (const ir::Expr& operand : expr->operands) of.push_back(value(operand, side));
  const auto checked = [&](const Linear& sum) { return expr->dtype == DType::u32 ? wrapped(sum, DType::u32) : sum; };
  const std::int64_t constant = !of.empty() && of.back().is_constant() ? of.back().constant : INT32_MIN;
  const bool is_short_shift = constant >= 0 && constant < 31;
  switch (expr->op) {
    case Op::load: return call(Op::load, expr->buffer, of, side);
    case Op::add: return checked(of[0] + of[1]);
    case Op::subtract: return checked(of[0] - of[1]);
    case Op::negate: return checked(of[0] * -1);
    case Op::multiply: return checked(product(of[0], of[1], side));
    case Op::cast: {
      const DType from = expr->operands[0]->dtype;
      if (from == DType::boolean) return selection(expr->operands[0], 1, 0, side);
      if (!is_tracked(from)) break;
      const bool widens = bits_of(expr->dtype) > bits_of(from) && is_signed_integer(expr->dtype);
      return widens ? of[0] : wrapped(of[0], expr->dtype);
    }
    case Op::shift_left:
      if (is_short_shift) return wrapped(of[0] * (1 << constant), expr->dtype);
      break;
    case Op::shift_right:
      if (is_short_shift) return floor_quotient(of[0], 1 << constant, side);
      break;
    case Op::bit_and:
      if (!of[1].is_constant()) break;
      if (is_power_of_two(constant + 1)) return of[0] - floor_quotient(of[0], constant + 1, side) * (constant + 1);
      if (is_power_of_two(-constant)) return floor_quotient(of[0], -constant, side) * -constant;
      break;
    case Op::bit_or:
      if (have_no_common_bit(expr->operands[0], expr->operands[1])) return of[0] + of[1];
      break;
    case Op::min:
    case Op::max: {
      const Linear result = call(expr->op, nullptr, of, side);
      for (const Linear& operand : of)
        known_ &= expr->op == Op::min ? at_most(result, operand) : at_most(operand, result);
      known_ &= one_of({is_equal(result, of[0]), is_equal(result, of[1])});
      return result;
    }
    case Op::select: return selection(expr->operands[0], of[1], of[2], side);
    default: break;
  }
  const Linear result = fresh();
  if (expr->dtype == DType::i32) known_ &= is_within(result, ir::range_of(expr));
  return result;
}

Linear Meeting::selection(const ir::Expr& condition, const Linear& if_true, const Linear& if_false, Side side) {
  const Linear result = fresh(), gap = if_true - if_false;
  if (gap.is_constant()) {
    const auto [least, most] = std::minmax<std::int64_t>({0, gap.constant});
    known_ &= is_within(result - if_false, least, most + 1);
  }
  known_ &= one_of({holds(condition, true, side) & is_equal(result, if_true),
                    holds(condition, false, side) & is_equal(result, if_false)});
  return result;
}

Linear Meeting::division(const ir::Expr& expr, Side side) {
  const Linear dividend = value(expr->operands[0], side), divisor = value(expr->operands[1], side);
  const bool is_floor = expr->op == Op::floor_div || expr->op == Op::floor_mod;
  const bool rounds_down =
      is_floor || expr->dtype == DType::u32 || (expr->dtype == DType::i32 && ir::range_of(expr->operands[0]).min >= 0);
  const bool is_remainder = expr->op == Op::remainder || expr->op == Op::floor_mod;
  if (rounds_down && divisor.is_constant() && divisor.constant > 0) {
    const Linear quotient = floor_quotient(dividend, divisor.constant, side);
    return is_remainder ? dividend - quotient * divisor.constant : quotient;
  }
  const Linear quotient = call(is_floor ? Op::floor_div : Op::divide, nullptr, {dividend, divisor}, side);
  const Linear remainder = is_remainder ? fresh() : dividend - product(quotient, divisor, side);
  const Constraints adds_up = is_equal(dividend, product(quotient, divisor, side) + remainder) & is_below(0, divisor);
  known_ &= one_of({at_most(divisor, 0),
                    adds_up & at_most(0, dividend) & at_most(0, quotient) & is_within(remainder, 0, divisor),
                    adds_up & is_below(dividend, 0) & at_most(quotient, 0) &
                        (rounds_down ? is_within(remainder, 0, divisor) : is_within(remainder * -1, 0, divisor))});
  return is_remainder ? remainder : quotient;
}

Linear Meeting::floor_quotient(const Linear& dividend, std::int64_t divisor, Side side) {
  const Linear quotient = call(Op::floor_div, nullptr, {dividend, divisor}, side);
  known_ &= is_within(dividend - quotient * divisor, 0, divisor);
  return quotient;
}

Linear Meeting::product(const Linear& a, const Linear& b, Side side) {
  if (a.is_constant()) return b * a.constant;
  return b.is_constant() ? a * b.constant : call(Op::multiply, nullptr, {a, b}, side);
}

Linear Meeting::wrapped(const Linear& number, DType dtype) {
  if (bits_of(dtype) == 64 || !is_small(number)) return fresh();
  const std::int64_t count = std::int64_t{1} << (bits_of(dtype)), least = is_signed_integer(dtype) ? -count / 2 : 0;
  const Linear result = fresh();
  known_ &= is_within(result, least, least + count) &
            one_of({is_equal(result, number), is_below(number, least), at_most(least + count, number)});
  return result;
}

Linear Meeting::call(Op op, const ir::Buffer& tensor, std::vector<Linear> operands, Side side) {
  for (const Call& made : calls_) {
    if (made.op == op && made.tensor == tensor && made.operands == operands) return made.result;
  }
  if (calls_.size() == max_calls) return fresh();
  calls_.push_back({op, tensor, std::move(operands), fresh(), side});
  return calls_.back().result;
}

void Meeting::relate(const Call& a, const Call& b) {
  if (a.op != b.op || a.tensor != b.tensor) return;
  // Where an operand is less, equal or greater, so is the result, by at least `gap`.
  const auto in_order = [&](const Linear& x, const Linear& y, const Linear& gap) {
    return std::vector{is_below(x, y) & at_most(a.result + gap, b.result),
                       is_equal(x, y) & is_equal(a.result, b.result),
                       is_below(y, x) & at_most(b.result + gap, a.result)};
  };
  const auto try_first = [&](std::vector<Constraints> cases) {
    known_.choices.insert(known_.choices.begin(), std::move(cases));
  };
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      if (a.op != Op::multiply || a.operands[i] != b.operands[j]) continue;
      const Linear& common = a.operands[i];
      std::vector<Constraints> cases = in_order(a.operands[1 - i], b.operands[1 - j], common);
      cases.push_back(is_below(common, 0));
      return try_first(std::move(cases));
    }
  }
  if (a.side != b.side && a.op == Op::load && is_table_of_starts(a.tensor))
    return try_first(in_order(a.operands[0], b.operands[0], 0));

  std::vector<Constraints> cases{is_equal(a.result, b.result)};
  for (std::size_t i = 0; i < a.operands.size(); ++i) {
    const Linear gap = a.operands[i] - b.operands[i];
    if (gap.is_constant() && gap.constant != 0) return;
    if (!gap.is_constant()) cases.insert(cases.end(), {is_below(gap, 0), is_below(0, gap)});
  }
  known_.lemmas.push_back(std::move(cases));
}

// A write that lies between starts(r) and starts(r + 1) belongs to a ragged row. If the starts fell, rows would overlap
// and their writes would collide in separate memory too.
bool Meeting::is_table_of_starts(const ir::Buffer& tensor) const {
  const auto is_entry = [&](const Call& call) { return call.tensor == tensor && call.side == Side::write; };
  return tensor->shape.size() == 1 && std::ranges::any_of(calls_, [&](const Call& first) {
           return is_entry(first) && std::ranges::any_of(calls_, [&](const Call& next) {
                    return is_entry(next) && next.operands[0] == first.operands[0] + 1;
                  });
         });
}

}  // namespace tilejit::passes::in_place
