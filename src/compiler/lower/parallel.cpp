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

}  // namespace

void lower_parallel(Context& context, const Parallel& loop) {
  if (!loop.label.empty()) context.comment(loop.label);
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
  context.when(fills_registers ? boolean(true) : is_first, [&] {
    const std::vector<Run> lucky = lane ? find_lucky_runs(context, body, vars, lane, steps) : std::vector<Run>{};
    if (lucky.empty()) return walk({});
    const Expr are_aligned = test_luck(context, lucky, vars, steps);
    context.emit(thread::If{are_aligned, context.capture([&] { walk(lucky); }), context.capture([&] { walk({}); })});
  });
}

}  // namespace tilejit::lower
