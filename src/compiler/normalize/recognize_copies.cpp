#include <set>
#include <utility>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/sum.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/loops.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/schedule/rough_costs.hpp"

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
    if (index->dtype != DType::i32 || may_fail(index)) return {};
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

  /// How many values of `var` keep `first + var` below `end`. It can't overflow.
  static Expr count_from(const Expr& first, const Expr& end, const Var& var) {
    if (range_of(first).min >= 0) return maximum(end, integer(0)) - first;
    const Expr room = cast(DType::i64, end) - cast(DType::i64, first);
    return cast(DType::i32, minimum(maximum(room, integer(0, DType::i64)), integer(var->range.max + 1, DType::i64)));
  }

  bool end_at(const Expr& guard) {
    if (guard->op != Op::less) return false;
    const auto [var, first] = split(guard->operands[0]);
    const Expr& end = guard->operands[1];
    if (!var || !first || varies(end) || may_fail(end)) return false;
    const Expr count = simplify(count_from(first, end, var));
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
  explicit CopyRecognizer(const Schedule& schedule)
      : changing_(changing_buffers(schedule)), threads_(schedule.kernel.threads) {
    if (!schedule.target.has(Feature::tma)) return;
    for_each_stmt(schedule.kernel.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>(); gemm && gemm->c.buffer->space == Space::fragment)
        accumulators_.insert(gemm->c.buffer);
    });
    free_registers_ = fragment_budget(schedule);
    for (const Buffer& sums : accumulators_) free_registers_ -= registers_of(tile_shape(sums), sums->dtype);
    BufferSet touched_later;
    find_last_uses(schedule.kernel.body, touched_later);
  }

  /// Nothing unless all of the loop's work is recognized.
  std::optional<Block> recognize(const Stmt& stmt) const {
    const Parallel& original = *stmt.as<Parallel>();
    const BufferSet written = effects_of(original.body).writes;
    Parallel loop = unflattened(original), checks = loop;
    const auto is_check = [&](const Stmt& inner) {
      return is_expectation(inner) && std::ranges::none_of(effects_of(inner).reads, [&](const Buffer& buffer) {
               return written.contains(buffer);
             });
    };
    checks.body.assign(loop.body.begin(), std::ranges::find_if_not(loop.body, is_check));
    loop.body.erase(loop.body.begin(), loop.body.begin() + std::ssize(checks.body));
    const auto work = std::ranges::find_if(loop.body, [](const Stmt& stmt) { return !stmt.as<Let>(); });
    const Block lets(loop.body.begin(), work);
    std::vector<Assignment> assignments;
    if (!collect_assignments({work, loop.body.end()}, {}, assignments) || assignments.empty()) return std::nullopt;
    if (!lets.empty() && assignments.size() > 1) return std::nullopt;
    const std::vector<Var> named = vars_bound_in(lets);
    const auto is_unsettled = [&](const Expr& expr) {
      return any_node(expr, [&](const Expr& node) {
        return written.contains(node->buffer) || std::ranges::count(named, node->var) > 0;
      });
    };
    Block out;
    if (!checks.body.empty()) out.emplace_back(std::move(checks), stmt.where());
    for (const Assignment& assignment : assignments) {
      if (std::ranges::any_of(assignment.guards, is_unsettled) ||
          std::ranges::any_of(assignment.target.indices, is_unsettled)) {
        return std::nullopt;
      }
      std::optional<Sweep> target = Sweep::of(assignment.target, loop);
      if (!target || !target->limit(assignment.guards)) return std::nullopt;
      if (assignment.adds && target->region.buffer->space != Space::global) return std::nullopt;
      std::optional<Region> source = is_unsettled(assignment.value) ? std::nullopt : copied(assignment, *target, loop);
      // Where the accumulator dies, the values take its registers.
      const bool is_last_use = last_uses_.contains(&original) && &assignment == &assignments.back();
      const bool fits = is_last_use || registers_of(loop.extents, target->region.buffer->dtype) <= free_registers_;
      if (!source && fits) source = computed(assignment, *target, loop, lets, out);
      if (!source) return std::nullopt;
      Copy copy = plain_copy(*source, target->region);
      copy.where = assignment.where;
      copy.adds = assignment.adds;
      out.emplace_back(std::move(copy), assignment.where);
    }
    return out;
  }

 private:
  std::int64_t registers_of(const std::vector<int>& shape, DType dtype) const {
    return product(shape) * size_of(dtype) / 4 / threads_;
  }

  void find_last_uses(const Block& block, BufferSet& touched_later) {
    for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
      if (const auto* branch = stmt->as<If>()) {
        for (const Block* body : {&branch->then_body, &branch->else_body}) {
          BufferSet after_body = touched_later;
          find_last_uses(*body, after_body);
        }
      }
      bool lives_on = false;
      for (const Buffer& buffer : effects_of(*stmt).touched) {
        if (!accumulators_.contains(buffer)) continue;
        lives_on |= touched_later.contains(buffer);
        touched_later.insert(buffer);
      }
      if (!lives_on) last_uses_.insert(stmt->as<Parallel>());
    }
  }

  /// The source, if the assignment is a copy that has an instruction of its own.
  static std::optional<Region> copied(const Assignment& assignment, const Sweep& target, const Parallel& loop) {
    Expr value = assignment.value;
    Guards guards;
    const Expr choice = value->op == Op::cast ? value->operands[0] : value;
    if (choice->op == Op::select && !assignment.adds) {
      const bool pads_first = same(choice->operands[1], constant(choice->dtype, 0));
      if (!pads_first && !same(choice->operands[2], constant(choice->dtype, 0))) return std::nullopt;
      pads_first ? add_opposites(choice->operands[0], guards) : add_conjuncts(choice->operands[0], guards);
      value = cast(value->dtype, choice->operands[pads_first ? 2 : 1]);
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
  int threads_;
  BufferSet accumulators_;
  std::int64_t free_registers_ = 0;      ///< Beside those.
  std::set<const Parallel*> last_uses_;  ///< Nothing reads their accumulators afterwards.
};

}  // namespace

Schedule recognize_copies(Schedule schedule) {
  const CopyRecognizer recognizer(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const std::optional<Block> copies = stmt.as<Parallel>() ? recognizer.recognize(stmt) : std::nullopt;
    std::ranges::copy(copies.value_or(Block{stmt}), std::back_inserter(out));
  });
  return schedule;
}

}  // namespace tilejit::passes
