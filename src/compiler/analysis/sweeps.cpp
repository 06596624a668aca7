#include "compiler/analysis/sweeps.hpp"

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/sum.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

void add_conjuncts(const Expr& condition, Guards& guards) {
  if (condition->op != Op::logical_and) return guards.push_back(condition);
  for (const Expr& part : condition->operands) add_conjuncts(part, guards);
}

/// What holds where the condition doesn't.
void add_opposites(const Expr& condition, Guards& guards) {
  const std::vector<Expr>& parts = condition->operands;
  if (condition->op == Op::logical_or) {
    for (const Expr& part : parts) add_opposites(part, guards);
  } else if ((condition->op == Op::less || condition->op == Op::less_equal) && parts[0]->dtype == DType::i32) {
    guards.push_back(condition->op == Op::less ? less_equal(parts[1], parts[0]) : less(parts[1], parts[0]));
  } else {
    add_conjuncts(negation(condition), guards);
  }
}

/// Whether the value may be computed only under the guards that the user put around it.
bool may_fail(const Expr& value) {
  return may_divide_by_zero(value) || any_node(value, [](const Expr& node) {
           return node->op == Op::load && node->buffer->space != Space::global &&
                  !is_true(simplify(in_bounds(node->buffer, node->operands)));
         });
}

/// `if c: x = a; else: x = b` as one store, or nothing.
std::optional<Store> as_one_store(const If& branch) {
  const auto only_store = [](const Block& block) { return block.size() == 1 ? block[0].as<Store>() : nullptr; };
  const Store *first = only_store(branch.then_body), *second = only_store(branch.else_body);
  if (!first || !second || first->buffer != second->buffer ||
      !std::ranges::equal(first->indices, second->indices, same))
    return std::nullopt;
  return Store{first->buffer, first->indices, select(branch.condition, first->value, second->value)};
}

/// The load that `copy` would convert as the expression does, or null.
Expr converted_load(Expr value) {
  if (value->op == Op::cast) value = value->operands[0];
  if (value->op == Op::cast && value->dtype == arithmetic_type(value->operands[0]->dtype)) value = value->operands[0];
  return value->op == Op::load ? value : nullptr;
}

/// How many values of `var` keep `first + var` below `end`. It can't overflow.
Expr count_from(const Expr& first, const Expr& end, const Var& var) {
  if (range_of(first).min >= 0) return maximum(end, integer(0)) - first;
  const Expr room = cast(DType::i64, end) - cast(DType::i64, first);
  return cast(DType::i32, minimum(maximum(room, integer(0, DType::i64)), integer(var->range.max + 1, DType::i64)));
}

/// The loop's one assignment, with the values that it names spelled out.
std::optional<Assignment> sole_assignment(const Parallel& loop) {
  constexpr int most_lets = 8;  // each may double the expression
  Block body = loop.body;
  for (int lets = 0; lets < most_lets && !body.empty() && body.front().as<Let>(); ++lets) {
    const Let let = *body.front().as<Let>();
    body = substitute({body.begin() + 1, body.end()}, let.var, let.value);
  }
  std::vector<Assignment> found;
  return collect_assignments(body, {}, found) && found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

}  // namespace

bool collect_assignments(const Block& block, const Guards& guards, std::vector<Assignment>& found) {
  return std::ranges::all_of(block, [&](const Stmt& stmt) {
    const auto* branch = stmt.as<If>();
    const auto* atomic = stmt.as<Atomic>();
    if (const auto* store = stmt.as<Store>()) {
      found.push_back({guards, {store->buffer, store->indices}, store->value, false, stmt.where()});
    } else if (atomic && atomic->op == Op::add && !atomic->previous) {
      found.push_back({guards, {atomic->buffer, atomic->indices}, atomic->value, true, stmt.where()});
    } else if (branch && branch->else_body.empty()) {
      Guards inner = guards;
      add_conjuncts(branch->condition, inner);
      return collect_assignments(branch->then_body, inner, found);
    } else {
      const std::optional<Store> merged = branch ? as_one_store(*branch) : std::nullopt;
      return merged && collect_assignments({{*merged, stmt.where()}}, guards, found);
    }
    return true;
  });
}

std::optional<PaddedLoad> as_padded_load(Expr value) {
  Guards guards;
  for (Expr choice; (choice = value->op == Op::cast ? value->operands[0] : value)->op == Op::select;) {
    const bool pads_first = same(choice->operands[1], constant(choice->dtype, 0));
    if (!pads_first && !same(choice->operands[2], constant(choice->dtype, 0))) return std::nullopt;
    pads_first ? add_opposites(choice->operands[0], guards) : add_conjuncts(choice->operands[0], guards);
    value = cast(value->dtype, choice->operands[pads_first ? 2 : 1]);
  }
  const Expr read = converted_load(value);
  return read ? std::optional(PaddedLoad{read, guards}) : std::nullopt;
}

bool repeats_bounds(const Expr& guard, const Buffer& tensor, const std::vector<Expr>& indices) {
  if (is_true(simplify(guard))) return true;
  if ((guard->op != Op::less && guard->op != Op::less_equal) || guard->operands[0]->dtype != DType::i32) return false;
  const Expr margin = guard->operands[1] - guard->operands[0] - (guard->op == Op::less ? 1 : 0);
  for (std::size_t dim = 0; dim < indices.size() && tensor->space == Space::global; ++dim) {
    for (const Expr& room : {indices[dim], tensor->shape[dim] - 1 - indices[dim]}) {
      if (as_integer(simplify(margin - room)) == 0) return true;
    }
  }
  return false;
}

Parallel unflattened(Parallel loop) {
  for (int dim = 0; dim < count_of(loop.vars); ++dim) {
    int width = 0;
    for (const ElementAccess& access : element_accesses(loop.body)) {
      for (const Expr& index : access.indices) {
        for_each_node(index, [&](const Expr& node) {
          if (node->op < Op::divide || node->op > Op::floor_mod || node->operands[0]->var != loop.vars[dim]) return;
          width = static_cast<int>(as_integer(node->operands[1]).value_or(0));
        });
      }
    }
    if (width <= 1 || width >= loop.extents[dim] || loop.extents[dim] % width != 0) continue;
    const Var row = make_index("i", loop.extents[dim] /= width), column = make_index("j", width);
    loop.body = substitute(loop.body, std::exchange(loop.vars[dim], row), ref(row) * width + ref(column));
    loop.vars.insert(loop.vars.begin() + ++dim, column);
    loop.extents.insert(loop.extents.begin() + dim, width);
  }
  return loop;
}

std::optional<Sweep> Sweep::of(const ElementAccess& access, const Parallel& loop) {
  Sweep sweep(access.buffer, loop);
  for (const Expr& index : access.indices) {
    const auto [var, start] = sweep.split(index);
    if (!start || (var && std::ranges::count(sweep.vars_, var) > 0)) return std::nullopt;
    sweep.vars_.push_back(var);
    sweep.region.axes.push_back({start, var ? static_cast<int>(var->range.max + 1) : 1, var != nullptr});
  }
  const bool is_inside = access.buffer->space == Space::global || is_true(simplify(in_bounds(sweep.region)));
  const bool is_once = product(shape_of(sweep.region)) == product(loop.extents) && !sweep.order().empty();
  return is_inside && is_once ? std::optional(std::move(sweep)) : std::nullopt;
}

std::vector<Var> Sweep::order() const {
  std::vector<Var> order = vars_;
  std::erase(order, nullptr);
  return order;
}

bool Sweep::limit(const Guards& guards) {
  Position position;
  for (const Var& var : order()) position.push_back(ref(var));
  const std::vector<Expr> indices = indices_at(region, position);
  return std::ranges::all_of(
      guards, [&](const Expr& guard) { return repeats_bounds(guard, region.buffer, indices) || end_at(guard); });
}

bool Sweep::varies(const Expr& expr) const {
  return std::ranges::any_of(loop_->vars, [&](const Var& var) { return uses(expr, var); });
}

std::pair<Var, Expr> Sweep::split(const Expr& index) const {
  if (index->dtype != DType::i32 || may_fail(index)) return {};
  Sum sum = to_sum(simplify(index));
  const auto term = std::ranges::find_if(sum.terms, [&](const Term& part) { return varies(part.atom); });
  if (term == sum.terms.end()) return {nullptr, to_expr(sum)};
  const Var var = term->factor == 1 ? term->atom->var : nullptr;
  sum.terms.erase(term);
  return {var, var && !varies(to_expr(sum)) ? to_expr(sum) : nullptr};
}

bool Sweep::end_at(const Expr& guard) {
  if (guard->op != Op::less) return false;
  const auto [var, first] = split(guard->operands[0]);
  const Expr& end = guard->operands[1];
  if (!var || !first || varies(end) || may_fail(end)) return false;
  const Expr count = simplify(count_from(first, end, var));
  Expr& valid = region.axes[std::ranges::find(vars_, var) - vars_.begin()].valid;
  valid = valid ? minimum(valid, count) : count;
  return true;
}

std::optional<AsyncCopy> as_gather(const Parallel& original, int bytes) {
  const Effects effects = effects_of(original.body);
  if (std::ranges::distance(effects.writes) != 1) return std::nullopt;
  const Buffer& tile = *effects.writes.begin();
  const int width = bytes / size_of(tile->dtype);
  if (tile->space != Space::shared || effects.reads.contains(tile) || width < 2) return std::nullopt;

  // Only the target shows whether the loop is over a flattened tile.
  const std::optional<Assignment> as_written = sole_assignment(original);
  if (!as_written) return std::nullopt;
  const Parallel loop = Sweep::of(as_written->target, original) ? original : unflattened(original);
  const Assignment assignment = sole_assignment(loop).value();
  const std::optional<Sweep> target = Sweep::of(assignment.target, loop);
  const std::optional<PaddedLoad> source = as_padded_load(assignment.value);
  if (!target || !source || assignment.adds || !assignment.guards.empty()) return std::nullopt;
  const Buffer& tensor = source->load->buffer;
  const Axis& columns = target->region.axes.back();
  if (tensor->space != Space::global || tensor->dtype != tile->dtype || !columns.kept || columns.size % width != 0 ||
      !is_multiple(columns.start, width)) {
    return std::nullopt;
  }

  Position indices = source->load->operands;
  for (const Expr& guard : source->guards) {
    if (repeats_bounds(guard, tensor, source->load->operands)) continue;
    // It goes to the first index, where -1 leads outside. The others are computed even where it fails.
    if (indices.size() == 1 || std::any_of(indices.begin() + 1, indices.end(), may_fail)) return std::nullopt;
    indices[0] = select(guard, indices[0], integer(-1));
  }
  AsyncCopy gather{.copy = plain_copy({tensor, {}}, target->region), .width = width};
  gather.copy.where = assignment.where;
  const Var lane = make_index("lane", width);
  for (const Var& var : target->order()) {
    const bool is_column = var == target->order().back();
    const Var& own = gather.position.emplace_back(is_column ? make_index("run", columns.size / width)
                                                            : std::make_shared<const VarNode>(*var));
    for (Expr& index : indices) index = substitute(index, var, is_column ? ref(own) * width + ref(lane) : ref(own));
  }
  indices.back() = indices.back() - ref(lane);
  for (const Expr& index : indices) {
    gather.copy.source.axes.push_back({.start = simplify(index), .kept = false});
    if (uses(gather.copy.source.axes.back().start, lane)) return std::nullopt;
  }
  Axis& run = gather.copy.source.axes.back();
  run = {run.start, width};
  return is_multiple(run.start, width) ? std::optional(std::move(gather)) : std::nullopt;
}

int transposed_side(const std::array<Buffer, 2>& buffers, const std::vector<int>& shape, const Schedule& schedule) {
  const int widest = std::max(size_of(buffers[0]->dtype), size_of(buffers[1]->dtype));
  for (int side = std::min(8, 16 / widest); shape.size() == 2 && side >= 4; side /= 2) {
    const auto is_aligned = [&](const Buffer& buffer) {
      return buffer->space == Space::shared || schedule.views.at(buffer).alignment >= side * size_of(buffer->dtype);
    };
    // With fewer squares than a warp has lanes, too many threads would idle.
    const bool divides =
        shape[0] % side == 0 && shape[1] % side == 0 && product(shape) >= std::int64_t{32} * side * side;
    if (divides && std::ranges::all_of(buffers, is_aligned)) return side;
  }
  return 0;
}

bool gathers_tile(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  return loop && (as_gather(*loop, 4) || as_gather(*loop, 16) || as_gather(*loop, 8));
}

}  // namespace tilejit::passes
