#include "compiler/in_place/accesses.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes::in_place {
namespace {

using namespace ir;

/// What each iteration adds to a variable, if the loop changes it by `variable += step` alone. Otherwise null.
Expr step_of(const Buffer& variable, const For& loop) {
  const auto sets = [&](const Stmt& stmt) { return stmt.as<Store>() && stmt.as<Store>()->buffer == variable; };
  std::ptrdiff_t stores = 0;
  for_each_stmt(loop.body, [&](const Stmt& stmt) { stores += sets(stmt) ? 1 : 0; });
  if (stores != std::ranges::count_if(loop.body, sets) || !is_signed_integer(variable->dtype)) return nullptr;
  const std::vector<Var> bound = vars_bound_in(loop.body);
  Expr total;
  for (const Stmt& stmt : loop.body) {
    if (!sets(stmt)) continue;
    const Expr& value = stmt.as<Store>()->value;
    if ((value->op != Op::add && value->op != Op::subtract) || value->operands[0]->buffer != variable) return nullptr;
    const Expr step = value->op == Op::add ? value->operands[1] : ir::apply(Op::negate, {value->operands[1]});
    const auto varies = [&](const Var& var) { return uses(step, var); };
    if (has_load(step) || varies(loop.var) || std::ranges::any_of(bound, varies)) return nullptr;
    total = total ? total + step : step;
  }
  return total;
}

class AccessFinder {
 public:
  AccessFinder(const Program& program, const BufferSet& tensors) : tensors_(tensors) {
    for (const Kernel& kernel : program.kernels) {
      for (const Buffer& buffer : effects_of(kernel.body).writes) last_writers_[buffer] = &kernel;
    }
    for (const Kernel& kernel : program.kernels) {
      kernel_ = &kernel;
      Frame grid{Frame::Kind::blocks};
      for (const Var& index : kernel.block_indices)
        grid.counters.push_back({index, integer(0), kernel.grid[grid.counters.size()]});
      within(std::move(grid), [&] { visit(kernel.body); });
    }
  }

  Accesses result() && { return std::move(found_); }

 private:
  void within(Frame frame, const std::function<void()>& body) {
    open_.push_back(&found_.frames.emplace_back(std::move(frame)));
    for (const Counter& counter : open_.back()->counters) define(counter.var, nullptr);
    body();
    open_.pop_back();
  }

  Expr define(const Var& var, Expr value) {
    found_.definitions[var] = {open_.back(), std::move(value)};
    return ref(var);
  }

  Expr unknown(DType dtype) { return define(make_var("unknown", dtype), nullptr); }

  void assign(const Buffer& variable, Expr value) {
    variables_[variable] = define(make_var(variable->name, variable->dtype), std::move(value));
  }

  bool is_final(const Buffer& buffer) const {
    const auto writer = last_writers_.find(buffer);
    return buffer->space == Space::global && !tensors_.contains(buffer) &&
           (writer == last_writers_.end() || writer->second < kernel_);
  }

  /// The expression's value at this point.
  Expr fixed(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::load || is_final(node->buffer)) return node;
      const auto variable = variables_.find(node->buffer);
      return variable != variables_.end() ? variable->second : unknown(node->dtype);
    });
  }

  void add(const Buffer& tensor, std::vector<Expr> indices, bool writes) {
    if (!tensors_.contains(tensor)) return;
    for (Expr& index : indices) index = fixed(index);
    found_.all.push_back({tensor, std::move(indices), writes, {open_, ++time_}, where_});
  }

  void add(const Region& region, bool writes) {
    if (!tensors_.contains(region.buffer)) return;
    Frame box{.kind = Frame::Kind::parallel, .condition = boolean(true)};
    std::vector<Expr> indices;
    for (const Axis& axis : region.axes) {
      const Var position = make_index("position", axis.size);
      box.counters.push_back({position, integer(0), integer(axis.size)});
      if (axis.valid) box.condition = both(box.condition, less(ref(position), fixed(axis.valid)));
      indices.push_back(axis.size == 1 ? axis.start : axis.start + ref(position));
    }
    within(std::move(box), [&] { add(region.buffer, indices, writes); });
  }

  void add_loads(const Expr& expr) {
    if (!any_node(expr, [&](const Expr& node) { return tensors_.contains(node->buffer); })) return;
    for (std::size_t i = 0; i < expr->operands.size(); ++i) {
      if (!is_lazy(expr->op) || i == 0) {
        add_loads(expr->operands[i]);
        continue;
      }
      const Expr first = fixed(expr->operands[0]);
      within({.kind = Frame::Kind::branch, .condition = i == 2 || expr->op == Op::logical_or ? negation(first) : first},
             [&] { add_loads(expr->operands[i]); });
    }
    if (expr->op == Op::load) add(expr->buffer, expr->operands, false);
  }

  static std::vector<Buffer> variables_set_by(const Stmt& stmt) {
    std::vector<Buffer> variables;
    for (const Buffer& buffer : effects_of(stmt).writes) {
      if (buffer->space == Space::local) variables.push_back(buffer);
    }
    return variables;
  }

  void visit(const For& loop, const Stmt& stmt) {
    const Expr start = fixed(loop.start);
    const std::vector<Buffer> changed = variables_set_by(stmt);
    within({.kind = Frame::Kind::serial, .counters = {{loop.var, start, fixed(loop.stop)}}}, [&] {
      for (const Buffer& variable : changed) {
        const Expr step = variables_.contains(variable) ? step_of(variable, loop) : nullptr;
        assign(variable, step ? variables_.at(variable) + cast(step->dtype, ref(loop.var) - start) * step : nullptr);
      }
      visit(loop.body);
    });
    for (const Buffer& variable : changed) assign(variable, nullptr);
  }

  void visit(const If& branch, const Stmt& stmt) {
    const Expr condition = fixed(branch.condition);
    const std::vector<Buffer> changed = variables_set_by(stmt);
    std::unordered_map<Buffer, Expr> before;
    for (const Buffer& variable : changed) {
      if (variables_.contains(variable)) before[variable] = variables_.at(variable);
    }
    within({Frame::Kind::branch, &stmt, {}, condition}, [&] { visit(branch.then_body); });
    for (const auto& [variable, value] : before) variables_[variable] = value;
    within({Frame::Kind::branch, &stmt, {}, negation(condition)}, [&] { visit(branch.else_body); });
    for (const Buffer& variable : changed) assign(variable, nullptr);
  }

  void visit(const Parallel& loop) {
    Frame frame{Frame::Kind::parallel};
    for (const Var& var : loop.vars)
      frame.counters.push_back({var, integer(0), integer(loop.extents[frame.counters.size()])});
    within(std::move(frame), [&] { visit(loop.body); });
  }

  void visit(const Stmt& stmt) {
    where_ = stmt.where();
    for_each_expr(stmt, [&](const Expr& expr) { add_loads(expr); });
    if (const auto* let = stmt.as<Let>()) define(let->var, fixed(let->value));
    if (const auto* store = stmt.as<Store>()) {
      add(store->buffer, store->indices, true);
      if (store->buffer->space == Space::local) assign(store->buffer, fixed(store->value));
    }
    if (const auto* atomic = stmt.as<Atomic>()) {
      for (const bool writes : {false, true}) add(atomic->buffer, atomic->indices, writes);
      if (atomic->previous) define(atomic->previous, nullptr);
    }
    if (const auto* copy = stmt.as<Copy>()) add(copy->source, false), add(copy->target, true);
    if (const auto* loop = stmt.as<For>()) visit(*loop, stmt);
    if (const auto* loop = stmt.as<Parallel>()) visit(*loop);
    if (const auto* branch = stmt.as<If>()) visit(*branch, stmt);
    if (const auto* role = stmt.as<Role>()) within({Frame::Kind::role}, [&] { visit(role->body); });
    if (const Channel event = channel_of(stmt); event && event->kind == ChannelKind::event) {
      Signals& signals = found_.signals[event];
      (writes_channel(stmt) ? signals.sets : signals.waits).push_back({open_, ++time_});
    }
  }

  void visit(const Block& block) {
    for (const Stmt& stmt : block) visit(stmt);
  }

  const BufferSet& tensors_;
  std::unordered_map<Buffer, const Kernel*> last_writers_;
  const Kernel* kernel_ = nullptr;
  Accesses found_;
  std::vector<const Frame*> open_;
  std::unordered_map<Buffer, Expr> variables_;  ///< What each `alloc_var` holds at this point.
  int time_ = 0;
  Location where_;
};

}  // namespace

Accesses find_accesses(const Program& program, const BufferSet& tensors) {
  return AccessFinder(program, tensors).result();
}

}  // namespace tilejit::passes::in_place
