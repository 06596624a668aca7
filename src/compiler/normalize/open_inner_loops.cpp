#include <algorithm>

#include "compiler/analysis/loops.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int most_gathered_copies = 32;
constexpr int most_unrolled_gemms = 8;
constexpr int most_unrolled_statements = 256;

int count_stmts(const Block& block, bool (*test)(const Stmt&)) {
  int count = 0;
  for_each_stmt(block, [&](const Stmt& stmt) { count += static_cast<int>(test(stmt)); });
  return count;
}

/// A register's number must be a constant.
bool chooses_registers(const For& loop) {
  bool chooses = false;
  const auto check = [&](const Buffer& buffer, const Expr& index) {
    chooses |= buffer->space == Space::fragment && uses(index, loop.var);
  };
  for_each_stmt(loop.body, [&](const Stmt& stmt) {
    for_each_operand(stmt, [&](const Region& region, Use /*use*/) {
      for (const Axis& axis : region.axes) check(region.buffer, axis.start);
    });
    if (!stmt.as<Parallel>()) return;
    for (const ElementAccess& access : element_accesses({stmt})) {
      for (const Expr& index : access.indices) check(access.buffer, index);
    }
  });
  return chooses;
}

bool is_worth_unrolling(const For& loop, bool in_pipeline) {
  const auto start = as_integer(loop.start), stop = as_integer(loop.stop);
  if (!start || !stop) return false;
  const std::int64_t iterations = *stop - *start;
  // A channel must keep both of its ends.
  if (iterations <= 0 && any_stmt(loop.body, [](const Stmt& stmt) { return channel_of(stmt) != nullptr; }))
    return false;
  if (std::ranges::all_of(loop.body, loads_tile))
    return iterations * std::max(std::ssize(loop.body), std::ptrdiff_t{1}) <= most_gathered_copies;
  if (loop.stages == 0 && !loop.goes_on && iterations <= most_gathered_copies && chooses_registers(loop))
    return iterations * count_stmts(loop.body, [](const Stmt& /*any*/) { return true; }) <= most_unrolled_statements;
  // Each iteration of a loop that loads takes a slot of its own instead.
  const int gemms = count_stmts(loop.body, [](const Stmt& stmt) { return stmt.as<Gemm>() != nullptr; });
  return in_pipeline && gemms > 0 && iterations * gemms <= most_unrolled_gemms && !any_stmt(loop.body, loads_tile);
}

/// Whether a tile is loaded outside the block's loops, or gathered by one of them.
bool has_own_loads(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& stmt) {
    if (const auto* branch = stmt.as<If>()) return has_own_loads(branch->then_body) || has_own_loads(branch->else_body);
    return stmt.as<For>() ? std::ranges::all_of(stmt.as<For>()->body, loads_tile) : loads_tile(stmt);
  });
}

/// `spare_stages` are those of a pipelined loop around the block that has no use for them itself.
Block open_loops(const Block& block, bool in_pipeline, int spare_stages) {
  Block out;
  for (const Stmt& stmt : block) {
    if (!stmt.as<For>()) {
      const auto open = [&](const Block& body) { return open_loops(body, in_pipeline, spare_stages); };
      out.push_back(stmt.as<If>() ? map_blocks(stmt, open) : stmt);
      continue;
    }
    For loop = *stmt.as<For>();
    const int stages = loop.stages > 0 ? loop.stages : spare_stages;
    loop.body = open_loops(loop.body, in_pipeline || loop.stages > 0, has_own_loads(loop.body) ? 0 : stages);
    if (is_worth_unrolling(loop, in_pipeline)) {
      for (std::int64_t index = as_integer(loop.start).value(); index < as_integer(loop.stop); ++index)
        std::ranges::copy(with_fresh_vars(substitute(loop.body, loop.var, integer(index))), std::back_inserter(out));
      continue;
    }
    const bool loads_and_uses = any_stmt(loop.body, loads_tile) && !std::ranges::all_of(loop.body, loads_tile);
    if (loads_and_uses) loop.stages = stages;
    out.emplace_back(std::move(loop), stmt.where());
  }
  return out;
}

}  // namespace

Schedule open_inner_loops(Schedule schedule) {
  schedule.kernel.body = open_loops(schedule.kernel.body, false, 0);
  return schedule;
}

}  // namespace tilejit::passes
