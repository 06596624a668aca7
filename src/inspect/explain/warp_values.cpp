#include "inspect/explain/warp_values.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "compiler/ir/scalar_ops.hpp"

namespace tilejit::explain {
namespace {

using layout::warp_size;

/// Swizzles repeat after 8 rows.
constexpr std::int64_t trial_values = 8;

Lanes everywhere(Bits bits, Certainty certainty) {
  Lanes lanes{.certainty = certainty};
  lanes.bits.fill(bits);
  return lanes;
}

}  // namespace

std::optional<std::int64_t> iteration_count(const thread::For& loop) {
  const auto start = ir::as_integer(loop.start), stop = ir::as_integer(loop.stop);
  return start && stop ? std::optional(std::max<std::int64_t>(*stop - *start, 0)) : std::nullopt;
}

void WarpValues::start(int warp, std::map<const void*, std::int64_t> picks) {
  warp_ = warp;
  picks_ = std::move(picks);
  values_.clear();
  iterations_.clear();
  assumptions_.clear();
}

Lanes WarpValues::value_of(const ir::Expr& expr) {
  using ir::Op;
  if (expr->op == Op::constant) return everywhere(expr->bits, Certainty::known);
  if (expr->op == Op::variable) return value_of(expr->var);
  if (expr->op == Op::load || expr->op == Op::call) {
    if (divergence_.varies(expr)) return everywhere(0, Certainty::unknown);
    return stand_in(expr->op == Op::load ? static_cast<const void*>(expr->buffer.get()) : expr->function.get(), {}, 1);
  }
  std::vector<Lanes> operands;
  Lanes result;
  for (const ir::Expr& operand : expr->operands)
    result.certainty = std::max(result.certainty, operands.emplace_back(value_of(operand)).certainty);
  if (expr->op == Op::warp_uniform) return operands[0];
  for (int lane = 0; lane < warp_size; ++lane) {
    const Bits first = operands.front().bits[lane];
    const Bits last = operands.back().bits[lane];
    if (expr->op == Op::select) {
      result.bits[lane] = first != 0 ? operands[1].bits[lane] : last;
    } else if (expr->op == Op::fma) {
      result.bits[lane] = ir::evaluate_fma(expr->dtype, first, operands[1].bits[lane], last);
    } else {
      result.bits[lane] = ir::evaluate(expr->op, expr->dtype, expr->operands[0]->dtype, first, last);
    }
  }
  return result;
}

Lanes WarpValues::value_of(const ir::Var& var) {
  const auto known = values_.find(var);
  return known != values_.end() ? known->second : values_.emplace(var, derive(var)).first->second;
}

Lanes WarpValues::derive(const ir::Var& var) {
  Lanes lanes;
  if (var == kernel_.thread_index) {
    for (int lane = 0; lane < warp_size; ++lane) lanes.bits[lane] = warp_ * warp_size + lane;
    return lanes;
  }
  if (const auto definition = definitions_.find(var); definition != definitions_.end()) {
    if (const auto* loop = std::get_if<const thread::For*>(&definition->second)) return counter_of(**loop);
    if (const auto* shuffle = std::get_if<const thread::Shuffle*>(&definition->second)) {
      const Lanes sent = lanes = value_of((*shuffle)->value);
      for (int lane = 0; lane < warp_size; ++lane) lanes.bits[lane] = sent.bits[lane ^ (*shuffle)->mask];
      return lanes;
    }
    // A variable knows its range, and the register that it is read from doesn't.
    const ir::Expr& value = std::get<const thread::Let*>(definition->second)->value;
    if (value->op != ir::Op::load) return value_of(value);
  }
  return divergence_.varies(var) ? everywhere(0, Certainty::unknown) : stand_in(var.get(), var->range, var->multiple);
}

Lanes WarpValues::counter_of(const thread::For& loop) {
  const auto count = iteration_count(loop);
  const std::int64_t iteration = pick({loop.var.get(), count.value_or(trial_values), count.has_value()}, iterations_);
  Lanes lanes = value_of(loop.start);
  for (Bits& bits : lanes.bits) bits += iteration;
  if (!count) lanes.certainty = std::max(lanes.certainty, Certainty::assumed);
  return lanes;
}

Lanes WarpValues::stand_in(const void* subject, ir::Interval range, int multiple) {
  const std::int64_t first = round_up<std::int64_t>(std::clamp<std::int64_t>(0, range.min, range.max), multiple);
  const std::int64_t count = std::clamp<std::int64_t>((range.max - first) / multiple + 1, 1, trial_values);
  const bool is_complete = first - multiple < range.min && first + count * multiple > range.max;
  return everywhere(first + multiple * pick({subject, count, is_complete}, assumptions_), Certainty::assumed);
}

std::int64_t WarpValues::pick(const Choice& choice, std::vector<Choice>& met) {
  if (std::ranges::count(met, choice.subject, &Choice::subject) == 0) met.push_back(choice);
  const auto picked = picks_.find(choice.subject);
  return picked == picks_.end() ? 0 : picked->second;
}

}  // namespace tilejit::explain
