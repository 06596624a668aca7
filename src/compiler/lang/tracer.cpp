#include "compiler/lang/tracer.hpp"

#include <utility>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/verify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lang/bounds.hpp"
#include "compiler/lang/limits.hpp"
#include "compiler/lang/packed_stores.hpp"
#include "compiler/lang/roles.hpp"
#include "compiler/lang/snapshots.hpp"
#include "compiler/lang/trace.hpp"

namespace tilejit::lang {
namespace {

constexpr int max_inline_nodes = 256;

thread_local Tracer* current_tracer = nullptr;

int node_count(const ir::Expr& expr) {
  int count = 1;
  for (const ir::Expr& operand : expr->operands) count += node_count(operand);
  return count;
}

ir::Expr checked_outside_kernel(ir::Expr value, Location where) {
  if (node_count(value) <= max_launch_expression_nodes) return value;
  fail_at(where, "this expression has more than {} operations and operands. Compute it inside the Kernel.",
          max_launch_expression_nodes);
}

/// What the tensor's own bounds say already is left out, which keeps a store as wide as it was.
void move_outside_unless(const ir::Expr& mask, const ir::Buffer& buffer, std::vector<ir::Expr>& indices) {
  if (buffer->space != ir::Space::global) return;
  if (mask->op == ir::Op::logical_and) {
    for (const ir::Expr& part : {mask->operands[1], mask->operands[0]}) move_outside_unless(part, buffer, indices);
    return;
  }
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    if (ir::same(mask, ir::less(indices[dim], buffer->shape[dim]))) return;
  }
  indices[0] = ir::select(mask, indices[0], ir::integer(-1, indices[0]->dtype));
}

[[noreturn]] void fail_left_early(const Scope& scope) {
  fail_at(scope.where,
          "this {} was left early, by break, return or an exception. Its body is traced once, so it must run to its "
          "end. Skip work on the GPU with If.",
          scope.keyword);
}

[[noreturn]] void fail_escaped(std::string_view text, const Scope& home, Location where) {
  fail_at(where,
          "{} belongs to the {} at {}, which has ended. Carry a value out in a tile, a tensor or an alloc_var that is "
          "declared outside it.",
          text, home.keyword, to_string(home.where));
}

[[noreturn]] void fail_foreign(std::string_view text, Location where) {
  fail_at(where, "{} comes from another trace. Declare it anew each time that the function runs; it can't be static.",
          text);
}

}  // namespace

ir::Program trace(std::string name, const std::function<void()>& function) {
  Tracer tracer(std::move(name));
  function();
  ir::Program program = std::move(tracer).finish();
  ir::verify(program);
  return program;
}

Expr make_expr(ir::Expr value, Location where) {
  // Constants need no tracer, so that they can be built anywhere.
  if (current_tracer == nullptr) return Access::expr(checked_outside_kernel(std::move(value), where));
  return Access::expr(current_tracer->bounded(std::move(value), where));
}

Tracer::Tracer(std::string name) : outer_(current_tracer), scope_(&scopes_.emplace_back()) {
  program_.name = std::move(name);
  current_tracer = this;
}

Tracer::~Tracer() { current_tracer = outer_; }

Tracer& Tracer::current(Location where) {
  if (current_tracer == nullptr) {
    fail_at(where,
            "the kernel language works only while a Jit traces the function. Give the function to a Jit and "
            "call that, instead of calling the function itself.");
  }
  if (current_tracer->abandoned_ != nullptr) fail_left_early(*current_tracer->abandoned_);
  return *current_tracer;
}

void Tracer::abandon(const Scope& scope) noexcept {
  if (current_tracer != nullptr && current_tracer->abandoned_ == nullptr) current_tracer->abandoned_ = &scope;
}

ir::Program Tracer::finish() && {
  if (abandoned_ != nullptr) fail_left_early(*abandoned_);
  if (scope_->parent != nullptr) fail_left_early(*scope_);
  order_dynamics();
  return std::move(program_);
}

// By first appearance in a shape, because the order of the calls to dynamic() may be the C++ compiler's choice.
void Tracer::order_dynamics() {
  auto unplaced = program_.dynamics.begin();
  for (const ir::Parameter& parameter : program_.parameters) {
    if (!parameter.tensor) continue;
    for (const ir::Expr& extent : parameter.declared()->shape) {
      const auto found = std::find(unplaced, program_.dynamics.end(), extent->var);
      if (found != program_.dynamics.end()) std::iter_swap(unplaced++, found);
    }
  }
  if (unplaced != program_.dynamics.end()) {
    fail_at(declarations_.at(*unplaced).where,
            "no Tensor has dynamic(\"{}\") alone as an extent, so a launch can't find its value. Use it as one, or "
            "pass it as a Scalar.",
            (*unplaced)->name);
  }
}

const Scope* Tracer::enclosing(ScopeKind kind) const {
  const Scope* scope = scope_;
  while (scope != nullptr && scope->kind != kind) scope = scope->parent;
  return scope;
}

void Tracer::require_kernel(std::string_view what, Location where) const {
  if (scope_->kind == ScopeKind::function) {
    fail_at(where, "{} runs on the GPU, so it must stand inside a Kernel loop.", what);
  }
}

void Tracer::require_block_level(std::string_view what, Location where) const {
  require_kernel(what, where);
  if (const Scope* parallel = enclosing(ScopeKind::parallel)) {
    fail_at(where, "{} takes the whole block, so it can't stand inside the Parallel at {}. Move it out of that loop.",
            what, to_string(parallel->where));
  }
}

void Tracer::declare(const ir::Var& var, Location where) { declarations_.insert({var, {scope_, where}}); }
void Tracer::declare(const ir::Buffer& buffer) {
  if (++tiles_ > max_tiles) {
    fail_at(buffer->where, "the function has more than {} tiles and variables. Declare them outside C++ loops.",
            max_tiles);
  }
  declarations_.insert({buffer, {scope_, buffer->where}});
}
ir::Channel Tracer::declare(ir::ChannelNode channel) {
  channel.number = static_cast<int>(channels_.size());
  const Location where = channel.where;
  declarations_.insert(
      {channels_.emplace_back(std::make_shared<const ir::ChannelNode>(std::move(channel))), {scope_, where}});
  return channels_.back();
}
void Tracer::declare_global(const ir::Var& var, Location where) {
  declarations_.insert({var, {&scopes_.front(), where}});
}
void Tracer::declare_global(const ir::Buffer& buffer) {
  declarations_.insert({buffer, {&scopes_.front(), buffer->where}});
}

ir::Buffer Tracer::declare_view(ir::BufferNode shown, View view) {
  count_statement(shown.where);
  auto buffer = std::make_shared<const ir::BufferNode>(std::move(shown));
  check_visible(view.parent, buffer->where);
  declarations_.insert({buffer, {declarations_.at(view.parent).scope, buffer->where}});
  views_.emplace(buffer, std::move(view));
  return buffer;
}

const View* Tracer::view_of(const ir::Buffer& buffer) const {
  const auto found = views_.find(buffer);
  return found == views_.end() ? nullptr : &found->second;
}

ir::Buffer Tracer::root_of(ir::Buffer buffer) const {
  while (const View* view = view_of(buffer)) buffer = view->parent;
  return buffer;
}

void Tracer::check_declared(const std::shared_ptr<const void>& name, std::string_view text, Location where) const {
  const auto found = declarations_.find(name);
  if (found == declarations_.end()) fail_foreign(text, where);
  if (!found->second.scope->is_open) fail_escaped(text, *found->second.scope, where);
}

void Tracer::check_visible(const ir::Buffer& buffer, Location where) const {
  check_declared(buffer, buffer->name, where);
  if (!ir::is_memory(buffer) && scope_of(buffer).kind == ScopeKind::kernel && enclosing(ScopeKind::role) != nullptr) {
    fail_at(where, "{} is in registers, which roles don't share. Declare it inside the Role, or use alloc_shared.",
            buffer->name);
  }
}

void Tracer::check_visible(const ir::Channel& channel, Location where) const {
  check_declared(channel, channel->name, where);
}

void Tracer::check_visible(const ir::Expr& value, Location where) const {
  ir::for_each_node(value, [&](const ir::Expr& node) {
    if (node->var) check_declared(node->var, node->var->name, where);
    if (!node->buffer) return;
    check_visible(node->buffer, where);
    const Snapshot& read = snapshots_.at(node);
    if (!read.scope->is_open) {
      fail_escaped(fmt::format("the value read from {} at {}", node->buffer->name, to_string(read.where)), *read.scope,
                   where);
    }
  });
}

std::string Tracer::name_or_next(std::string_view name, std::string_view prefix) {
  return name.empty() ? fmt::format("{}{}", prefix, name_counts_[std::string(prefix)]++) : std::string(name);
}

std::shared_ptr<const ir::DeviceFunction> Tracer::intern(const std::shared_ptr<const ir::DeviceFunction>& function,
                                                         Location where) {
  const auto& known = functions_.try_emplace(function->name, function).first->second;
  if (known->source != function->source) {
    fail_at(where, "two device functions are called {} but have different sources. Rename one.", function->name);
  }
  return known;
}

void Tracer::remember(const ir::Expr& key, ir::Expr value, Location where) {
  int height = 0;
  ir::for_each_node(value, [&](const ir::Expr& node) {
    if (const auto inner = snapshots_.find(node); inner != snapshots_.end()) {
      height = std::max(height, inner->second.height + 1);
    }
  });
  snapshots_.insert({key, {std::move(value), scope_, scope_->steps.size(), time_, height, where}});
}

ir::Expr Tracer::read(const ir::Buffer& buffer, std::vector<ir::Expr> indices, Location where) {
  check_visible(buffer, where);
  if (scope_->kind == ScopeKind::function) require_kernel(fmt::format("an access to {}", buffer->name), where);
  for (ir::Expr& index : indices) {
    check_visible(index, where);
    index = bounded(std::move(index), where);
  }
  ir::Expr load = ir::load(buffer, std::move(indices));
  remember(load, load, where);
  return load;
}

ir::Expr Tracer::bounded(ir::Expr value, Location where) {
  if (scope_->kind == ScopeKind::function) return checked_outside_kernel(std::move(value), where);
  const int nodes = node_count(value);
  if (nodes <= max_inline_nodes) return value;
  named_nodes_ += nodes;
  if (named_nodes_ > max_expression_nodes) {
    fail_at(where,
            "the function's expressions have more than {} operations and operands. A C++ for is unrolled while "
            "tracing; use Serial and an alloc_var instead.",
            max_expression_nodes);
  }
  return named("value", std::move(value), where);
}

ir::Expr Tracer::named(std::string name, ir::Expr value, Location where) {
  if (value->op == ir::Op::constant || value->op == ir::Op::variable) return value;
  check_visible(value, where);
  count_statement(where);
  const ir::Var var = ir::make_var_for(std::move(name), value);
  declare(var, where);
  ir::Expr stand_in = ir::ref(var);
  remember(stand_in, std::move(value), where);
  return stand_in;
}

void Tracer::leave(const Scope& outermost, Location where) {
  // What follows an exit stands in a branch.
  if (++exits_ > max_nesting)
    fail_at(where, "the kernel has more than {} While loops and exits. Use Serial in place of a C++ loop.",
            max_nesting);
  std::vector<Scope*> left;  // The outermost first, since nothing runs after the innermost has been left.
  for (Scope* scope = scope_; scope != outermost.parent; scope = scope->parent) {
    if (scope->kind != ScopeKind::branch) left.insert(left.begin(), scope);
  }
  for (Scope* scope : left) {
    if (!scope->goes_on) scope->goes_on = ir::make_buffer("not_left", DType::boolean, ir::Space::local, {}, where);
    emit(ir::Store{scope->goes_on, {}, ir::boolean(false)}, where);
  }
}

void Tracer::count_statement(Location where) {
  if (++statements_ > max_statements) {
    fail_at(where, "the function has more than {} statements. A C++ for is unrolled while tracing; use Serial instead.",
            max_statements);
  }
}

void Tracer::emit(ir::StmtNode node, Location where) {
  count_statement(where);
  for (const ir::Expr& mask : write_masks_) {
    if (auto* store = std::get_if<ir::Store>(&node)) {
      const std::vector<ir::Expr> before = store->indices;
      move_outside_unless(mask, store->buffer, store->indices);
      // `+=` mustn't read an element that another iteration writes.
      if (store->indices != before) store->value = ir::select(mask, store->value, ir::constant(store->value->dtype, 0));
    }
    if (auto* atomic = std::get_if<ir::Atomic>(&node)) move_outside_unless(mask, atomic->buffer, atomic->indices);
  }
  ir::Stmt stmt(std::move(node), where);
  ir::for_each_expr(stmt, [&](const ir::Expr& value) { check_visible(value, where); });
  check_tile_accesses(stmt, *scope_);
  ++time_;
  const ir::Effects effects = ir::effects_of(stmt);
  for (const ir::Buffer& written : effects.writes) {
    const auto declared = std::ranges::find(program().parameters, root_of(written), &ir::Parameter::tensor);
    if (declared != program().parameters.end() && declared->constant)
      fail_at(where, "{} is declared constant, so it can't be written.", written->name);
    writes_.add(root_of(written), time_);
  }
  if (const ir::Channel channel = ir::channel_of(stmt)) {
    if (channel->kind == ir::ChannelKind::event) writes_.add_event(time_);
    for (const ir::Buffer& tile : channel->tiles) writes_.add(tile, time_);  // a released slot is filled again
  }
  scope_->steps.push_back({std::move(stmt), time_});
}

Scope& Tracer::push(Scope scope) {
  scope.parent = scope_;
  scope.depth = scope_->depth + 1;
  scope_ = &scopes_.emplace_back(std::move(scope));
  for (const Counter& counter : scope_->counters) declare(counter.var, scope_->where);
  return *scope_;
}

Scope& Tracer::open_kernel(ir::Kernel kernel, Scope scope) {
  count_statement(scope.where);
  program_.kernels.push_back(std::move(kernel));
  channels_.clear();
  exits_ = 0;
  return push(std::move(scope));
}

Scope& Tracer::open(ir::StmtNode header, Scope scope) {
  require_kernel(scope.keyword, scope.where);
  if (scope_->depth == max_nesting) {
    fail_at(scope.where, "loops and branches nest more than {} deep. Flatten them.", max_nesting);
  }
  emit(std::move(header), scope.where);
  Step& step = scope_->steps.back();
  Scope& body = push(std::move(scope));
  step.body = &body;
  return body;
}

Scope& Tracer::open_else(const Scope& then_scope) {
  if (scope_->steps.empty() || scope_->steps.back().body != &then_scope || scope_->steps.back().else_body != nullptr) {
    fail_at(then_scope.where, "Else must follow its If directly, and once: If(condition, ...).Else(...).");
  }
  Step& step = scope_->steps.back();
  Scope& body = push({.kind = ScopeKind::branch,
                      .keyword = "Else",
                      .where = then_scope.where,
                      .condition = ir::apply(ir::Op::logical_not, {then_scope.condition})});
  step.else_body = &body;
  return body;
}

void Tracer::close(Scope& scope) {
  if (&scope != scope_) fail_left_early(*scope_);
  scope.is_open = false;
  scope.end_time = time_;
  scope_ = scope.parent;
  if (scope.fault && !scope.goes_on) report_unless_left(*scope_, *scope.fault);
  if (scope.kind != ScopeKind::kernel) return;
  program_.kernels.back().body = join_packed_stores(build_block(scope, snapshots_, writes_), *this);
  finish_roles(scope, channels_, program_.kernels.back());
}

}  // namespace tilejit::lang
