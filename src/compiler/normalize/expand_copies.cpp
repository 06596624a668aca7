#include "compiler/analysis/loops.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {

Schedule expand_copies(Schedule schedule) {
  using namespace ir;
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [](const Stmt& stmt, Block& out) {
    const auto* copy = stmt.as<Copy>();
    const Location& where = stmt.where();
    if (!copy) {
      out.push_back(stmt);
    } else if (copy->source.buffer != copy->target.buffer) {
      out.emplace_back(copy_loop(*copy, where), where);
    } else {
      // The regions may overlap, so all is read before any is written.
      const Region moved =
          whole(make_buffer("moved", copy->pad->dtype, Space::fragment, shape_of(copy->source), where));
      out.emplace_back(copy_loop({copy->source, moved, copy->pad}, where), where);
      out.emplace_back(copy_loop({moved, copy->target, copy->pad, copy->allow_tma}, where), where);
    }
  });
  return schedule;
}

}  // namespace tilejit::passes
