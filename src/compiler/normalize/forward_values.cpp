#include <map>
#include <utility>

#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/slice.hpp"
#include "compiler/analysis/sweeps.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A larger value gets a name, or a chain of assignments could grow exponentially.
constexpr int most_forwarded_nodes = 32;

/// What a variable or a tile's element at `indices` holds. No statement can change it. Null if it isn't known.
struct Formula {
  std::vector<Var> indices;
  Expr value;
};
using Formulas = std::map<Buffer, Formula>;

bool is_short(const Expr& value) {
  int nodes = 0;
  for_each_node(value, [&](const Expr& /*node*/) { ++nodes; });
  return nodes <= most_forwarded_nodes;
}

bool uses_any(const Expr& value, const std::vector<Var>& vars) {
  return any_node(value, [&](const Expr& node) { return node->var && std::ranges::count(vars, node->var) > 0; });
}

/// What `value` adds to `start`, or null.
Expr increment(const Expr& value, const Var& start) {
  if (value->var == start) return integer(0, value->dtype);
  if (value->op != Op::add && value->op != Op::subtract) return nullptr;
  const Expr &left = value->operands[0], &right = value->operands[1];
  if (const Expr step = increment(left, start)) return ir::apply(value->op, {step, right});
  const Expr step = value->op == Op::add ? increment(right, start) : nullptr;
  return step ? left + step : nullptr;
}

/// Spells a choice of booleans as the user would.
Expr choice(const Expr& condition, const Expr& chosen, const Expr& otherwise) {
  if (same(chosen, otherwise)) return chosen;
  if (chosen->dtype != DType::boolean || !as_integer(chosen) || !as_integer(otherwise))
    return select(condition, chosen, otherwise);
  return is_true(chosen) ? condition : negation(condition);
}

/// The tiles that decide whether and from where the kernel loads other tiles.
BufferSet steering_tiles(const Block& body) {
  BufferSet inputs;
  for (std::ptrdiff_t count = -1; count != std::ranges::distance(inputs);) {
    count = std::ranges::distance(inputs);
    const Block steering = slice(body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      return loads_tile(stmt) || gathers_tile(stmt) || (store && inputs.contains(store->buffer)) ? std::optional(stmt)
                                                                                                 : std::nullopt;
    });
    for (const Buffer& input : effects_of(steering).reads) inputs.insert(input);
  }
  return inputs;
}

class Forwarder {
 public:
  explicit Forwarder(const Schedule& schedule)
      : changing_(changing_buffers(schedule)), steering_(steering_tiles(schedule.kernel.body)), schedule_(schedule) {}

  Block run() {
    Block body = forward(schedule_.kernel.body);
    if (forwarded_.empty()) return schedule_.kernel.body;
    const BufferSet read = effects_of(body).reads;
    const auto is_dead = [&](const Buffer& buffer) { return forwarded_.contains(buffer) && !read.contains(buffer); };
    return without_unused_lets(expand_stmts(body, [&](const Stmt& stmt, Block& out) {
      const Buffer target = sole_target(stmt);
      if (!target || !is_dead(target)) out.push_back(stmt);
    }));
  }

 private:
  /// What a statement writes, if it does nothing else.
  static Buffer sole_target(const Stmt& stmt) {
    if (const auto* loop = stmt.as<Parallel>()) return loop->body.size() == 1 ? sole_target(loop->body[0]) : nullptr;
    if (const auto* copy = stmt.as<Copy>()) return copy->target.buffer;
    return stmt.as<Store>() ? stmt.as<Store>()->buffer : nullptr;
  }

  bool is_tracked(const Buffer& buffer) const {
    if (is_float(buffer->dtype) || buffer->space == Space::global) return false;
    return buffer->space == Space::local || (steering_.contains(buffer) && !schedule_.block.exchanged.contains(buffer));
  }

  /// Whether the value is the same wherever it is computed.
  bool is_fixed(const Expr& value) const { return !may_divide_by_zero(value) && !reads_what_changes(value); }

  bool reads_what_changes(const Expr& value) const {
    return any_node(value,
                    [&](const Expr& node) { return node->op == Op::load && may_change(node->buffer, changing_); });
  }

  /// Inside `Parallel` a tile is cheaper to read than its source, but a gather must be prefetched.
  Expr resolved(const Expr& expr, bool tiles_too = true) {
    return rewrite(expr, [&](const Expr& node) {
      if (const auto let = lets_.find(node->var); let != lets_.end()) return let->second;
      const auto found = formulas_.find(node->buffer);
      if (found == formulas_.end() || !found->second.value) return node;
      if (!tiles_too && node->buffer->space != Space::local) return node;
      forwarded_.insert(node->buffer);
      Expr value = found->second.value;
      for (std::size_t dim = 0; dim < node->operands.size(); ++dim)
        value = substitute(value, found->second.indices[dim], node->operands[dim]);
      return select(simplify(in_bounds(node->buffer, node->operands)), value, constant(node->dtype, 0));
    });
  }

  Block forward(const Block& block) {
    Block out;
    for (const Stmt& original : block) {
      const Stmt stmt = map_exprs(original, [&](const Expr& expr) { return resolved(expr); });
      if (const auto* let = stmt.as<Let>()) {
        forward_let(*let, let->value != original.as<Let>()->value, stmt.where(), out);
      } else if (const auto* store = stmt.as<Store>(); store && store->buffer->space == Space::local) {
        forward_store(*store, stmt.where(), out);
      } else if (stmt.as<For>()) {
        out.emplace_back(forward_loop(*stmt.as<For>()), stmt.where());
      } else if (const auto* branch = stmt.as<If>()) {
        const auto known = as_integer(simplify(branch->condition));
        if (!known || branch->condition == original.as<If>()->condition) {
          out.emplace_back(forward_branch(*branch), stmt.where());
        } else {
          std::ranges::copy(forward(*known != 0 ? branch->then_body : branch->else_body), std::back_inserter(out));
        }
      } else {
        out.push_back(forward_operation(stmt));
      }
    }
    return out;
  }

  /// The tracer knew nothing of a variable's range when it named a value that read it.
  void forward_let(const Let& let, bool has_changed, const Location& where, Block& out) {
    lets_.erase(let.var);
    if (!has_changed) {
      out.emplace_back(let, where);
    } else {
      lets_[let.var] =
          is_fixed(let.value) && is_short(let.value) ? let.value : named(let.var->name, let.value, where, out);
    }
  }

  static Expr named(const std::string& name, const Expr& value, const Location& where, Block& out) {
    const Var var = make_var_for(name, value);
    out.emplace_back(Let{var, value}, where);
    return ref(var);
  }

  void forward_store(Store store, const Location& where, Block& out) {
    const bool is_known = is_tracked(store.buffer) && !reads_what_changes(store.value);
    if (is_known && (!is_short(store.value) || may_divide_by_zero(store.value)))
      store.value = named(store.buffer->name, store.value, where, out);
    formulas_[store.buffer] = {.value = is_known ? store.value : nullptr};
    out.emplace_back(std::move(store), where);
  }

  Stmt forward_operation(Stmt stmt) {
    const BufferSet written = effects_of(stmt).writes;
    for (const Buffer& buffer : written) formulas_.erase(buffer);
    if (stmt.as<Parallel>()) {
      const bool gathers = gathers_tile(stmt);
      stmt = map_all_exprs({stmt}, [&](const Expr& expr) { return resolved(expr, gathers); }).front();
    }
    const Buffer tile = sole_target(stmt);
    if (!tile || !is_tracked(tile) || stmt.as<Store>()) return stmt;

    const Parallel loop = stmt.as<Copy>() ? copy_loop(*stmt.as<Copy>(), stmt.where()) : *stmt.as<Parallel>();
    const auto* store = loop.body[0].as<Store>();
    if (!store || !is_one_to_one({tile, store->indices}, loop)) return stmt;
    Formula formula{.value = resolved(store->value)};
    const std::vector<int> dims = plain_dims({tile, store->indices}, loop).value();
    for (const int dim : dims) formula.indices.push_back(dim < 0 ? make_index("i", 1) : loop.vars[dim]);
    formula.value = simplify(formula.value);
    if (is_fixed(formula.value) && is_short(formula.value)) formulas_[tile] = std::move(formula);
    return stmt;
  }

  /// The formulas of what the statements write.
  Formulas formulas_at_stake(const Block& block) {
    Formulas saved;
    for (const Buffer& buffer : effects_of(block).writes) {
      if (is_tracked(buffer)) saved[buffer] = formulas_[buffer];
    }
    return saved;
  }

  void learn(const Buffer& variable, const Expr& value, const std::vector<Var>& out_of_scope) {
    const bool holds = value && variable->space == Space::local && is_fixed(value) && is_short(value) &&
                       !uses_any(value, out_of_scope);
    formulas_[variable] = {.value = holds ? value : nullptr};
  }

  If forward_branch(If branch) {
    Formulas other = formulas_at_stake({{branch, {}}});
    branch.then_body = forward(branch.then_body);
    for (auto& [buffer, formula] : other) std::swap(formula, formulas_[buffer]);
    branch.else_body = forward(branch.else_body);
    const std::vector<Var> inner = vars_bound_in({{branch, {}}});
    for (const auto& [buffer, after_then] : other) {
      const Expr after_else = formulas_[buffer].value;
      learn(buffer, after_then.value && after_else ? choice(branch.condition, after_then.value, after_else) : nullptr,
            inner);
    }
    return branch;
  }

  /// What a variable holds when the loop's index has reached `index`, or null.
  using ClosedForm = std::function<Expr(const Expr& index)>;

  /// Runs one iteration on unknowns, to see what it makes of each variable.
  std::map<Buffer, ClosedForm> closed_forms(const For& loop, const Formulas& before) {
    std::map<Buffer, Var> starts;
    std::vector<Var> varying;
    for (const auto& [buffer, formula] : before) {
      formulas_.erase(buffer);
      if (buffer->space != Space::local) continue;
      varying.push_back(starts[buffer] = make_var(buffer->name, buffer->dtype));
      formulas_[buffer] = {.value = ref(varying.back())};
    }
    if (starts.empty()) return {};
    const bool was_probing = std::exchange(is_probing_, true);
    std::ranges::copy(vars_bound_in(forward(loop.body)), std::back_inserter(varying));
    is_probing_ = was_probing;

    std::map<Buffer, ClosedForm> forms;
    for (const auto& [variable, start] : starts) {
      const Expr first = before.at(variable).value, next = formulas_[variable].value;
      if (!first || !next) continue;
      const Expr step = increment(next, start);
      if (same(next, ref(start))) {
        forms[variable] = [kept = first](const Expr& /*index*/) { return kept; };
      } else if (step && !uses_any(step, varying) && !uses(step, loop.var)) {
        forms[variable] = [=, from = loop.start](const Expr& index) {
          return simplify(first + step * cast(first->dtype, index - from));
        };
      } else if (!uses_any(next, varying)) {
        forms[variable] = [=, from = loop.start, var = loop.var](const Expr& index) {
          return choice(equal(index, from), first, substitute(next, var, index - 1));
        };
      }
    }
    return forms;
  }

  For forward_loop(For loop) {
    const Formulas before = formulas_at_stake(loop.body);
    const std::map<Buffer, ClosedForm> forms = closed_forms(loop, before);
    const auto learn_at = [&](const Expr& index) {
      for (const auto& [buffer, formula] : before)
        learn(buffer, forms.contains(buffer) ? forms.at(buffer)(index) : nullptr, {});
    };
    if (!is_probing_) {
      learn_at(ref(loop.var));
      loop.body = forward(loop.body);
    }
    learn_at(simplify(maximum(loop.start, loop.stop)));
    return loop;
  }

  BufferSet changing_;
  BufferSet steering_;
  const Schedule& schedule_;
  Formulas formulas_;
  std::map<Var, Expr> lets_;
  BufferSet forwarded_;
  bool is_probing_ = false;  ///< Only the formulas are wanted, so a nest of loops isn't walked twice at each level.
};

}  // namespace

Schedule forward_values(Schedule schedule) {
  schedule.kernel.body = Forwarder(schedule).run();
  return schedule;
}

}  // namespace tilejit::passes
