#include <utility>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/sum.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/loops.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;
using Guards = std::vector<Expr>;

/// One store or atomic add of a loop.
struct Assignment {
  Guards guards;
  ElementAccess target;
  Expr value;
  bool adds = false;
  Location where;
};

void add_conjuncts(const Expr& condition, Guards& guards) {
  if (condition->op != Op::logical_and) return guards.push_back(condition);
  for (const Expr& part : condition->operands) add_conjuncts(part, guards);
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

/// Returns whether the block holds nothing else.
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

/// Splits each index that the body divides by a constant, as a loop over a flattened tile does.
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

/// The box of a buffer that a loop goes through, once.
class Sweep {
 public:
  static std::optional<Sweep> of(const ElementAccess& access, const Parallel& loop) {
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

  /// The loop's indices, as the box's dimensions take them.
  std::vector<Var> order() const {
    std::vector<Var> order = vars_;
    std::erase(order, nullptr);
    return order;
  }

  /// Returns whether the guards do no more than end the box early.
  bool limit(const Guards& guards) {
    return std::ranges::all_of(guards, [&](const Expr& guard) { return is_implied(guard) || end_at(guard); });
  }

  Region region;

 private:
  Sweep(const Buffer& buffer, const Parallel& loop) : region{buffer, {}}, loop_(&loop) {}

  bool varies(const Expr& expr) const {
    return std::ranges::any_of(loop_->vars, [&](const Var& var) { return uses(expr, var); });
  }

  /// One of the loop's indices, or none, and what is added to it. The second is null for any other form.
  std::pair<Var, Expr> split(const Expr& index) const {
    if (index->dtype != DType::i32 || may_divide_by_zero(index)) return {};
    Sum sum = to_sum(simplify(index));
    const auto term = std::ranges::find_if(sum.terms, [&](const Term& part) { return varies(part.atom); });
    if (term == sum.terms.end()) return {nullptr, to_expr(sum)};
    const Var var = term->factor == 1 ? term->atom->var : nullptr;
    sum.terms.erase(term);
    return {var, var && !varies(to_expr(sum)) ? to_expr(sum) : nullptr};
  }

  /// Whether the guard only repeats a tensor's own bounds.
  bool is_implied(const Expr& guard) const {
    if (is_true(simplify(guard))) return true;
    if ((guard->op != Op::less && guard->op != Op::less_equal) || guard->operands[0]->dtype != DType::i32) return false;
    const Expr margin = guard->operands[1] - guard->operands[0] - (guard->op == Op::less ? 1 : 0);
    for (std::size_t dim = 0; dim < vars_.size() && region.buffer->space == Space::global; ++dim) {
      const Expr index = vars_[dim] ? region.axes[dim].start + ref(vars_[dim]) : region.axes[dim].start;
      for (const Expr& room : {index, region.buffer->shape[dim] - 1 - index}) {
        if (as_integer(simplify(margin - room)) == 0) return true;
      }
    }
    return false;
  }

  bool end_at(const Expr& guard) {
    if (guard->op != Op::less) return false;
    const auto [var, first] = split(guard->operands[0]);
    const Expr& end = guard->operands[1];
    if (!var || !first || varies(end) || may_divide_by_zero(end) || range_of(first).min < 0) return false;
    const Expr count = simplify(maximum(end, integer(0)) - first);  // can't overflow
    Expr& valid = region.axes[std::ranges::find(vars_, var) - vars_.begin()].valid;
    valid = valid ? minimum(valid, count) : count;
    return true;
  }

  const Parallel* loop_;
  std::vector<Var> vars_;  ///< For each dimension of the buffer; null where the index is fixed.
};

/// The load that `copy` would convert as the expression does, or null.
Expr converted_load(Expr value) {
  if (value->op == Op::cast) value = value->operands[0];
  if (value->op == Op::cast && value->dtype == arithmetic_type(value->operands[0]->dtype)) value = value->operands[0];
  return value->op == Op::load ? value : nullptr;
}

class CopyRecognizer {
 public:
  explicit CopyRecognizer(const Schedule& schedule) : changing_(changing_buffers(schedule)) {
    if (!schedule.target.has(Feature::tma)) return;
    for_each_stmt(schedule.kernel.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>(); gemm && gemm->c.buffer->space == Space::fragment)
        accumulators_.insert(gemm->c.buffer);
    });
  }

  /// Nothing unless all of the loop's work is recognized.
  std::optional<Block> recognize(const Parallel& original) const {
    const Parallel loop = unflattened(original);
    const auto work = std::ranges::find_if(loop.body, [](const Stmt& stmt) { return !stmt.as<Let>(); });
    const Block lets(loop.body.begin(), work);
    std::vector<Assignment> assignments;
    if (!collect_assignments({work, loop.body.end()}, {}, assignments) || assignments.empty()) return std::nullopt;
    if (!lets.empty() && assignments.size() > 1) return std::nullopt;
    const BufferSet written = effects_of(loop.body).writes;
    const std::vector<Var> named = vars_bound_in(lets);
    const auto is_unsettled = [&](const Expr& expr) {
      return any_node(expr, [&](const Expr& node) {
        return written.contains(node->buffer) || std::ranges::count(named, node->var) > 0;
      });
    };
    Block out;
    for (const Assignment& assignment : assignments) {
      if (std::ranges::any_of(assignment.guards, is_unsettled) ||
          std::ranges::any_of(assignment.target.indices, is_unsettled)) {
        return std::nullopt;
      }
      std::optional<Sweep> target = Sweep::of(assignment.target, loop);
      if (!target || !target->limit(assignment.guards)) return std::nullopt;
      if (assignment.adds && target->region.buffer->space != Space::global) return std::nullopt;
      std::optional<Region> source = is_unsettled(assignment.value) ? std::nullopt : copied(assignment, *target, loop);
      if (!source) source = computed(assignment, *target, loop, lets, out);
      if (!source) return std::nullopt;
      Copy copy = plain_copy(*source, target->region);
      copy.where = assignment.where;
      copy.adds = assignment.adds;
      out.emplace_back(std::move(copy), assignment.where);
    }
    return out;
  }

 private:
  /// The source, if the assignment is a copy that has an instruction of its own.
  static std::optional<Region> copied(const Assignment& assignment, const Sweep& target, const Parallel& loop) {
    Expr value = assignment.value;
    Guards guards;
    const Expr choice = value->op == Op::cast ? value->operands[0] : value;
    if (choice->op == Op::select && same(choice->operands[2], constant(choice->dtype, 0)) && !assignment.adds) {
      add_conjuncts(choice->operands[0], guards);
      value = cast(value->dtype, choice->operands[1]);
    }
    const Expr read = converted_load(value);
    std::optional<Sweep> source = read ? Sweep::of({read->buffer, read->operands}, loop) : std::nullopt;
    if (!source || source->order() != target.order() || !source->limit(guards)) return std::nullopt;
    const Space from = read->buffer->space, to = target.region.buffer->space;
    if (from == to || !is_memory(target.region.buffer) || (to == Space::shared && has_valid(target.region)))
      return std::nullopt;
    return source->region;
  }

  /// An epilogue's values go to a fragment first, since an accumulator's layout suits TMA better than plain stores.
  std::optional<Region> computed(const Assignment& assignment, const Sweep& target, const Parallel& loop,
                                 const Block& lets, Block& out) const {
    const Buffer& tensor = target.region.buffer;
    if (tensor->space != Space::global || target.order() != loop.vars) return std::nullopt;
    bool reads_accumulator = std::ranges::any_of(effects_of(lets).reads,
                                                 [&](const Buffer& buffer) { return accumulators_.contains(buffer); });
    bool needs_guards = may_divide_by_zero(assignment.value);
    for_each_node(assignment.value, [&](const Expr& node) {
      if (node->op != Op::load) return;
      const ElementAccess access{node->buffer, node->operands};
      reads_accumulator |= accumulators_.contains(node->buffer) && is_one_to_one(access, loop);
      needs_guards |=
          node->buffer->space == Space::global ? changing_.contains(node->buffer) : !plain_dims(access, loop);
    });
    if (!reads_accumulator || (needs_guards && !assignment.guards.empty())) return std::nullopt;

    const Buffer values =
        make_buffer(tensor->name + "_values", tensor->dtype, Space::fragment, loop.extents, assignment.where);
    Parallel epilogue = loop;
    Position at;
    for (const Var& var : loop.vars) at.push_back(ref(var));
    epilogue.body = lets;
    epilogue.body.emplace_back(Store{values, at, assignment.value}, assignment.where);
    out.emplace_back(std::move(epilogue), assignment.where);
    return whole(values);
  }

  BufferSet changing_;
  BufferSet accumulators_;
};

}  // namespace

Schedule recognize_copies(Schedule schedule) {
  const CopyRecognizer recognizer(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const auto* loop = stmt.as<Parallel>();
    const std::optional<Block> copies = loop ? recognizer.recognize(*loop) : std::nullopt;
    std::ranges::copy(copies.value_or(Block{stmt}), std::back_inserter(out));
  });
  return schedule;
}

}  // namespace tilejit::passes
