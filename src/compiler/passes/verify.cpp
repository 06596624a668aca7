#include "compiler/passes/verify.hpp"

#include <atomic>

#include "compiler/ir/print.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

std::atomic<bool> is_verifying = false;

void add_variables(const Expr& expr, std::set<Var>& vars) {
  for_each_node(expr, [&](const Expr& node) {
    if (node->var) vars.insert(node->var);
  });
}

bool is_scalar_code(const Stmt& stmt) {
  return std::visit([]<class Node>(const Node&) { return OneOf<Node, Let, Store, Atomic, Print, For, If>; },
                    stmt.node());
}

class ScheduleCheck {
 public:
  ScheduleCheck(const Schedule& schedule, Stage stage, std::string_view pass)
      : schedule_(schedule), stage_(stage), pass_(pass) {}

  void run(std::set<Var> visible) {
    visible.insert({schedule_.block_index, schedule_.block_count, schedule_.team});
    if (stage_ < Stage::blocks_mapped)
      visible.insert(schedule_.kernel.block_indices.begin(), schedule_.kernel.block_indices.end());
    check(schedule_.kernel.body, visible, false);
  }

 private:
  void require(bool holds, std::string_view fault) const {
    if (holds) return;
    internal_error(fmt::format("after {}, {}{}", pass_, fault, current_ ? ":\n" + to_string(Block{*current_}) : ""));
  }

  void check(const Block& block, std::set<Var>& visible, bool in_parallel) {
    std::vector<Var> bound;
    const auto bind = [&](const Stmt& stmt) {
      for (const Var& var : vars_bound_by(stmt)) {
        require(visible.insert(var).second, var->name + " is bound where it is visible already");
        bound.push_back(var);
      }
    };
    const auto forget_from = [&](std::size_t count) {
      for (; bound.size() > count; bound.pop_back()) visible.erase(bound.back());
    };
    for (const Stmt& stmt : block) {
      current_ = &stmt;
      require(!in_parallel || is_scalar_code(stmt), "a tile operation stands inside Parallel");
      const std::size_t outer = bound.size();
      check_kind(stmt);
      if (stmt.as<AsyncCopy>()) bind(stmt);  // for its own operands alone
      check_operands(stmt, visible);
      stmt.as<AsyncCopy>() ? forget_from(outer) : bind(stmt);
      for_each_operand(stmt, [&](const Block& nested) {
        check(nested, visible, in_parallel || stmt.as<Parallel>());
        forget_from(outer);
      });
    }
    forget_from(0);
    check_slots(block);
    current_ = nullptr;
  }

  void check_kind(const Stmt& stmt) const {
    const bool is_left_over = stmt.as<Role>() || (stmt.as<Gemm>() && stage_ >= Stage::gemms_selected) ||
                              (is_tile_operation(stmt) && stage_ >= Stage::reductions_expanded) ||
                              (stmt.as<Copy>() && stage_ >= Stage::copies_expanded);
    require(!is_left_over, "a statement of an earlier stage is left");
    const auto* loop = stmt.as<Parallel>();
    require(!loop || loop->layout || stage_ < Stage::fragments_laid_out, "a Parallel loop has no layout");
  }

  void check_operands(const Stmt& stmt, const std::set<Var>& visible) const {
    for_each_expr(stmt, [&](const Expr& expr) {
      for_each_node(expr, [&](const Expr& node) {
        if (node->var) require(visible.contains(node->var), node->var->name + " is used outside its scope");
        if (node->op == Op::load) check_access(node->buffer, node->operands.size());
      });
    });
    for_each_operand(
        stmt, Overloaded{[&](const Region& region, Use /*use*/) { check_access(region.buffer, region.axes.size()); },
                         [&](const Buffer& buffer, const std::vector<Expr>& indices, Use /*use*/) {
                           check_access(buffer, indices.size());
                         },
                         [&](const Buffer& buffer, Use /*use*/) { check_access(buffer, buffer->shape.size()); }});
  }

  void check_access(const Buffer& buffer, std::size_t rank) const {
    require(rank == buffer->shape.size(), "an access to " + buffer->name + " has the wrong rank");
    if (buffer->space == Space::fragment && stage_ >= Stage::fragments_laid_out)
      require(schedule_.fragment_layouts.contains(buffer), buffer->name + " has no layout");
    if (buffer->space == Space::shared && stage_ >= Stage::shared_laid_out)
      require(schedule_.shared_layouts.contains(buffer), buffer->name + " has no layout");
    if (buffer->space == Space::shared && stage_ >= Stage::allocated)
      require(schedule_.shared_offsets.contains(buffer), buffer->name + " has no offset");
  }

  /// A block that keeps the balance by itself keeps it on every path.
  void check_slots(const Block& block) {
    std::map<Channel, const Stmt*> held;
    for (const Stmt& stmt : block) {
      current_ = &stmt;
      const Channel channel = channel_of(stmt);
      if (!channel || channel->kind != ChannelKind::ring) continue;
      if (stage_ > Stage::pipelined && !channel->written_by_role && !writes_channel(stmt)) continue;
      if (stmt.as<ChannelAcquire>() || stmt.as<ChannelWait>()) {
        require(held.emplace(channel, &stmt).second, "a slot is taken while the last one is held");
      } else {
        require(held.erase(channel) == 1, "a slot is handed on that isn't held");
      }
    }
    current_ = held.empty() ? nullptr : held.begin()->second;
    require(held.empty(),
            current_ && writes_channel(*current_) ? "a slot is never committed" : "a slot is never released");
  }

  const Schedule& schedule_;
  Stage stage_;
  std::string_view pass_;
  const Stmt* current_ = nullptr;
};

}  // namespace

Verifier::Verifier(const Schedule& kernel) {
  for_each_stmt(kernel.kernel.body, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) { add_variables(expr, from_launch_); });
  });
  for (const Var& var : vars_bound_in(kernel.kernel.body)) from_launch_.erase(var);
  for (const Var& var : kernel.kernel.block_indices) from_launch_.erase(var);
  for (const Expr& extent : kernel.kernel.grid) add_variables(extent, from_launch_);
  for (const auto& [tensor, view] : kernel.views) {
    for (const Expr& extent : tensor->shape) add_variables(extent, from_launch_);
  }
}

void Verifier::check(const Schedule& schedule, Stage stage, std::string_view pass) const {
  ScheduleCheck(schedule, stage, pass).run(from_launch_);
  if (stage >= Stage::awaited) verify_awaits(schedule.kernel.body, pass);
}

void verify_channel_ends(const std::vector<Schedule>& groups, std::string_view pass) {
  struct Ends {
    std::set<const Schedule*> writers;
    std::set<const Schedule*> readers;
  };
  std::map<Channel, Ends> channels;
  for (const Schedule& group : groups) {
    for_each_stmt(group.kernel.body, [&](const Stmt& stmt) {
      const Channel channel = channel_of(stmt);
      if (channel) (writes_channel(stmt) ? channels[channel].writers : channels[channel].readers).insert(&group);
    });
  }
  for (const auto& [channel, ends] : channels) {
    const bool is_circular = channel->kind == ChannelKind::turn;
    if (ends.writers.size() == 1 && !ends.readers.empty() &&
        ends.readers.contains(*ends.writers.begin()) == is_circular)
      continue;
    internal_error(fmt::format("after {}, {} groups write the channel {} and {} read it", pass, ends.writers.size(),
                               channel->name, ends.readers.size()));
  }
}

void verify_every_pass(bool verifies) { is_verifying = verifies; }
bool verifies_every_pass() { return is_verifying; }

}  // namespace tilejit::passes
