#include "compiler/analysis/ownership.hpp"

#include "base/math.hpp"
#include "compiler/ir/scalar_ops.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;
using layout::FragmentLayout;

Bits value_at(const Expr& expr, const Parallel& loop, const std::vector<int>& iteration) {
  const auto operand = [&](std::size_t index) { return value_at(expr->operands[index], loop, iteration); };
  switch (expr->op) {
    case Op::constant: return expr->bits;
    case Op::variable: return iteration[std::ranges::find(loop.vars, expr->var) - loop.vars.begin()];
    case Op::select: return operand(operand(0) != 0 ? 1 : 2);
    case Op::fma: return evaluate_fma(expr->dtype, operand(0), operand(1), operand(2));
    default:
      return evaluate(expr->op, expr->dtype, expr->operands[0]->dtype, operand(0),
                      expr->operands.size() > 1 ? operand(1) : 0);
  }
}

std::vector<std::vector<int>> coordinate_table(const std::vector<layout::Digit>& digits, int rank) {
  std::vector<std::vector<int>> table(layout::slot_count(digits));
  for (int number = 0; number < count_of(table); ++number) table[number] = layout::coordinates_of(digits, number, rank);
  return table;
}

bool holds_by_enumeration(const ElementAccess& access, const Parallel& loop, const FragmentLayout& fragment) {
  const FragmentLayout& steps = loop.layout.value();
  const int loop_rank = count_of(loop.vars);
  const int rank = count_of(fragment.shape);
  const auto loop_threads = coordinate_table(steps.threads, loop_rank);
  const auto fragment_threads = coordinate_table(fragment.threads, rank);
  std::vector<int> iteration(loop_rank);
  std::vector<int> element(rank);
  for (int step = 0; step < layout::slot_count(steps.registers); ++step) {
    const std::vector<int> from_step = layout::coordinates_of(steps.registers, step, loop_rank);
    std::vector<int> from_register;  // as thread 0 finds it
    for (int thread = 0; thread < count_of(loop_threads); ++thread) {
      std::ranges::transform(from_step, loop_threads[thread], iteration.begin(), std::plus{});
      if (!std::ranges::equal(iteration, loop.extents, std::less{})) continue;
      for (int dim = 0; dim < rank; ++dim) {
        element[dim] = static_cast<int>(value_at(access.indices[dim], loop, iteration));
        if (element[dim] < 0 || element[dim] >= fragment.shape[dim]) return false;
      }
      if (thread == 0) from_register = coordinates_of(fragment.registers, number_of(fragment.registers, element), rank);
      for (int dim = 0; dim < rank; ++dim) {
        if (element[dim] != fragment_threads[thread][dim] + from_register[dim]) return false;
      }
    }
  }
  return true;
}

}  // namespace

bool is_in_registers(const ElementAccess& access, const Parallel& loop, const FragmentLayout& fragment) {
  const FragmentLayout& steps = loop.layout.value();
  if (access.write && layout::replica_count(steps) != layout::replica_count(fragment)) return false;
  if (!is_enumerable(access, loop)) return false;
  const auto dims = plain_dims(access, loop);
  return (dims && layout::project(steps, *dims) == fragment) || holds_by_enumeration(access, loop, fragment);
}

bool is_enumerable(const ElementAccess& access, const Parallel& loop) {
  const auto is_unknown = [&](const Expr& node) {
    return node->op == Op::load || node->op == Op::call || (node->var && std::ranges::count(loop.vars, node->var) == 0);
  };
  return std::ranges::none_of(access.indices, [&](const Expr& index) { return any_node(index, is_unknown); });
}

std::vector<int> element_at(const ElementAccess& access, const Parallel& loop, const std::vector<int>& iteration) {
  std::vector<int> element;
  for (const Expr& index : access.indices) element.push_back(static_cast<int>(value_at(index, loop, iteration)));
  return element;
}

std::optional<std::vector<ShuffleStep>> plan_shuffles(const ElementAccess& access, const Parallel& loop,
                                                      const FragmentLayout& fragment) {
  constexpr int most_steps = 256;  // each is spelled out
  const FragmentLayout& steps = loop.layout.value();
  if (access.write || !is_enumerable(access, loop) || layout::slot_count(steps.registers) > most_steps)
    return std::nullopt;
  const int rank = count_of(fragment.shape);
  const auto held = coordinate_table(fragment.threads, rank);
  std::vector<ShuffleStep> plan;
  for (int step = 0; step < layout::slot_count(steps.registers); ++step) {
    ShuffleStep& own = plan.emplace_back(-1, std::vector<int>(held.size(), -1));
    for (int thread = 0; thread < count_of(held); ++thread) {
      const auto iteration = layout::element_in(steps, thread, step);
      if (!iteration) continue;
      const std::vector<int> element = element_at(access, loop, *iteration);
      if (std::ranges::min(element) < 0 || !std::ranges::equal(element, fragment.shape, std::less{}))
        return std::nullopt;
      // Among replicas, the nearest one serves.
      const int holder =
          layout::number_of(fragment.threads, element) + thread - layout::number_of(fragment.threads, held[thread]);
      const int source = layout::number_of(fragment.registers, element);
      if (holder / layout::warp_size != thread / layout::warp_size ||
          (own.source_register >= 0 && own.source_register != source))
        return std::nullopt;
      own.source_register = source;
      own.lanes[thread] = holder % layout::warp_size;
    }
  }
  return plan;
}

}  // namespace tilejit::passes
