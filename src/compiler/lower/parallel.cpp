#include <numeric>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/exponents.hpp"
#include "compiler/lower/lucky_runs.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/vectorize.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

constexpr int max_lanes = 16;
constexpr int max_steps_unrolled_for_speed = 16;

Block simplified(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) out.push_back(map_blocks(map_exprs(stmt, simplify), simplified));
  return out;
}

/// Register numbers must come out as constants; apart from that, only short loops are worth unrolling.
std::vector<bool> dims_to_unroll(const Parallel& loop, const layout::FragmentLayout& steps) {
  std::vector<bool> unrolled(loop.vars.size(), layout::slot_count(steps.registers) <= max_steps_unrolled_for_speed);
  for (const ElementAccess& access : element_accesses(loop.body)) {
    if (access.buffer->space != Space::fragment) continue;
    for (std::size_t dim = 0; dim < loop.vars.size(); ++dim) {
      if (std::ranges::any_of(access.indices, [&](const Expr& index) { return uses(index, loop.vars[dim]); }))
        unrolled[dim] = true;
    }
  }
  return unrolled;
}

/// A loop that is all under a test of each row, such as a rescaling that is seldom due, is skipped by a thread whose
/// rows all fail it. Its steps alone would only be predicated.
Expr any_step_runs(Context& context, const Parallel& loop) {
  constexpr int fewest_steps_for_each_test = 8;
  const auto* branch = loop.body.size() == 1 ? loop.body[0].as<If>() : nullptr;
  if (!branch || !branch->else_body.empty() || !has_load(branch->condition)) return boolean(true);
  const BufferSet written = effects_of(loop.body).writes;
  if (any_node(branch->condition, [&](const Expr& node) {
        return node->buffer && (is_memory(node->buffer) || written.contains(node->buffer));
      }))
    return boolean(true);
  layout::FragmentLayout tests = loop.layout.value();
  std::erase_if(tests.registers,
                [&](const layout::Digit& digit) { return !uses(branch->condition, loop.vars[digit.dim]); });
  if (layout::slot_count(tests.registers) * fewest_steps_for_each_test > layout::slot_count(loop.layout->registers))
    return boolean(true);

  const Buffer any = context.declare("any_step_runs", DType::i32, 1);
  const Expr found = load(any, {integer(0)});
  context.emit(thread::Assign{{any, integer(0)}, integer(0)});
  for_each_step(context, tests, std::vector(loop.vars.size(), true), [&](const Step& step) {
    ScalarLowering scalar(context, boolean(true));
    for (std::size_t dim = 0; dim < loop.vars.size(); ++dim)
      scalar.bind(loop.vars[dim], step.position[dim], step.offset[dim]);
    const Expr runs = both(step.is_inside, scalar.value(branch->condition));
    context.emit(thread::Assign{{any, integer(0)}, ir::apply(Op::bit_or, {found, cast(DType::i32, runs)})});
  });
  return negation(is_zero(found));
}

}  // namespace

void lower_parallel(Context& context, const Parallel& loop) {
  if (!loop.label.empty()) context.comment(loop.label);
  if (loop.shuffles) return lower_shuffles(context, loop);
  layout::FragmentLayout steps = loop.layout.value();
  std::vector<Var> vars = loop.vars;
  Block body = fuse_exponent(context, loop);

  // Split a thread's neighbouring iterations off the innermost digit.
  Var lane;
  if (!steps.registers.empty() && steps.registers[0].stride == 1) {
    layout::Digit& inner = steps.registers[0];
    const int extent = loop.extents[inner.dim];
    if (const int lanes = std::gcd(std::gcd(inner.extent, extent), max_lanes); lanes > 1) {
      lane = make_index("v", lanes);
      vars[inner.dim] = make_var(vars[inner.dim]->name, DType::i32, {0, extent - lanes}, lanes);
      body = substitute(body, loop.vars[inner.dim], ref(vars[inner.dim]) + ref(lane));
      inner = {inner.extent / lanes, inner.dim, lanes};
    }
  }
  body = simplified(body);

  // Every replica must update its registers; otherwise one of them does all the work.
  const bool fills_registers = std::ranges::any_of(
      effects_of(body).writes, [](const Buffer& buffer) { return buffer->space == Space::fragment; });
  const Expr is_first = is_first_replica(context, steps);
  const auto walk = [&](std::span<const Run> aligned) {
    for_each_step(context, steps, dims_to_unroll(loop, steps), [&](const Step& step) {
      ScalarLowering scalar(context, fills_registers ? is_first : boolean(true));
      for (std::size_t dim = 0; dim < vars.size(); ++dim) scalar.bind(vars[dim], step.position[dim], step.offset[dim]);
      context.when(step.is_inside,
                   [&] { lane ? lower_lanes(context, scalar, lane, body, aligned) : scalar.lower(body); });
    });
  };
  context.when(both(fills_registers ? boolean(true) : is_first, any_step_runs(context, loop)), [&] {
    const std::vector<Run> lucky = lane ? find_lucky_runs(context, body, vars, lane, steps) : std::vector<Run>{};
    if (lucky.empty()) return walk({});
    const Expr are_aligned = test_luck(context, lucky, vars, steps);
    context.emit(thread::If{are_aligned, context.capture([&] { walk(lucky); }), context.capture([&] { walk({}); })});
  });
}

}  // namespace tilejit::lower
