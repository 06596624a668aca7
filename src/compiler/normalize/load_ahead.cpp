#include "compiler/normalize/load_ahead.hpp"

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A load is worth registers if this many iterations share each value.
constexpr int fewest_sharers = 16;

/// How many neighbouring values of the variable read one element.
int sharers_along(const Expr& read, const Var& var, int extent) {
  for (int run = extent; run > 1; --run) {
    if (extent % run != 0) continue;
    const Var within = make_index("within", run);
    if (!uses(simplify(substitute(read, var, ref(make_index("run", extent / run)) * run + ref(within))), within))
      return run;
  }
  return 1;
}

class LoadAdvancer {
 public:
  LoadAdvancer(const For& loop, const BufferSet& changing, const Location& where, Block& before)
      : loop_(loop), changing_(changing), inner_(vars_bound_in(loop.body)), where_(where), before_(before) {}

  Stmt advance(const Stmt& stmt) {
    return map_all_exprs({stmt}, [&](const Expr& expr) { return advance(expr, *stmt.as<Parallel>()); }).front();
  }

  Block rotation;  ///< Goes before the statement.

 private:
  Expr advance(const Expr& expr, const Parallel& steps) {
    if (Expr held = expr->op == Op::load ? from_registers(expr, steps) : nullptr) return held;
    Position operands;
    for (const Expr& operand : expr->operands) operands.push_back(advance(operand, steps));
    return with_operands(expr, std::move(operands));
  }

  Expr from_registers(const Expr& read, const Parallel& steps) {
    const auto is_unsettled = [&](const Expr& node) {
      if (node->buffer) return may_change(node->buffer, changing_);
      return std::ranges::count(inner_, node->var) > std::ranges::count(steps.vars, node->var);
    };
    if (any_node(read, is_unsettled) || may_divide_by_zero(read)) return nullptr;
    std::vector<int> shape, runs;
    Position place;
    for (int dim = 0; dim < count_of(steps.vars); ++dim) {
      runs.push_back(sharers_along(read, steps.vars[dim], steps.extents[dim]));
      shape.push_back(steps.extents[dim] / runs.back());
      place.push_back(simplify(ref(steps.vars[dim]) / runs.back()));
    }
    if (product(runs) < fewest_sharers || product(shape) == 1) return nullptr;

    const auto fetch = [&](const Buffer& into, const Expr& iteration) {
      const auto value = [&](const Position& at) {
        Expr own = substitute(read, loop_.var, iteration);
        for (std::size_t dim = 0; dim < at.size(); ++dim) own = substitute(own, steps.vars[dim], at[dim] * runs[dim]);
        return own;
      };
      return Stmt(assign_each("load " + read->buffer->name + " ahead", whole(into), where_, value), where_);
    };
    const Buffer held = make_buffer(read->buffer->name + "_held", read->dtype, Space::fragment, shape, where_);
    const Buffer next = uses(read, loop_.var)
                            ? make_buffer(read->buffer->name + "_next", read->dtype, Space::fragment, shape, where_)
                            : held;
    before_.push_back(fetch(next, loop_.start));
    if (next != held) {
      rotation.emplace_back(plain_copy(whole(next), whole(held)), where_);
      rotation.push_back(fetch(next, ref(loop_.var) + 1));
    }
    return load(held, place);
  }

  const For& loop_;
  const BufferSet& changing_;
  std::vector<Var> inner_;
  Location where_;
  Block& before_;
};

}  // namespace

void load_ahead(For& loop, const BufferSet& operands, const BufferSet& changing, Block& before) {
  Block body;
  for (const Stmt& stmt : loop.body) {
    const auto is_operand = [&](const Buffer& buffer) { return operands.contains(buffer); };
    if (!stmt.as<Parallel>() || std::ranges::none_of(effects_of(stmt).writes, is_operand)) {
      body.push_back(stmt);
      continue;
    }
    LoadAdvancer advancer(loop, changing, stmt.where(), before);
    const Stmt rest = advancer.advance(stmt);
    body.insert(body.end(), advancer.rotation.begin(), advancer.rotation.end());
    body.push_back(rest);
  }
  loop.body = std::move(body);
}

}  // namespace tilejit::passes
