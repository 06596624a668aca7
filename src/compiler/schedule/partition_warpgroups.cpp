#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/solo_work.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// What is computed from a solo fragment is one too.
void spread_solo_fragments(Schedule& schedule) {
  for (bool grew = true; grew;) {
    grew = false;
    for_each_operation(schedule.kernel.body, [&](const Stmt& stmt) {
      if (!is_solo(stmt, schedule)) return;
      for (const Buffer& written : effects_of(stmt).writes) {
        if (written->space != Space::fragment || schedule.solo_fragments.contains(written)) continue;
        schedule.solo_fragments.insert(written);
        grew = true;
      }
    });
  }
}

/// Runs a statement of all the warpgroups on copies of its solo fragments.
void broadcast_around(const Stmt& original, Schedule& schedule, Block& out) {
  const Location& where = original.where();
  const Effects effects = effects_of(original);
  Block statement{original}, afterwards;
  for (const Buffer& solo : effects.touched) {
    if (!schedule.solo_fragments.contains(solo)) continue;
    const layout::FragmentLayout layout = schedule.fragment_layouts.at(solo);
    const auto like_solo = [&](std::string_view suffix, Space space) {
      return make_buffer(solo->name + std::string(suffix), solo->dtype, space, tile_shape(solo), where);
    };
    const Buffer tile = like_solo("_broadcast", Space::shared);
    out.push_back(whole_copy_loop(solo, tile, layout, where));
    // Tensor cores read their left operand from shared memory just as well.
    Buffer copy = tile;
    if (!original.as<TensorGemm>()) {
      copy = like_solo("_copy", Space::fragment);
      schedule.fragment_layouts[copy] = layout;
      out.push_back(whole_copy_loop(tile, copy, layout, where));
    }
    if (effects.writes.contains(solo)) afterwards.push_back(whole_copy_loop(copy, solo, layout, where));
    statement = redirect(statement, solo, copy);
  }
  out.push_back(statement.front());
  out.insert(out.end(), afterwards.begin(), afterwards.end());
}

}  // namespace

Schedule partition_warpgroups(Schedule schedule) {
  if (schedule.solo_fragments.empty()) return schedule;
  spread_solo_fragments(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const bool stays = stmt.as<For>() || stmt.as<If>() || is_solo(stmt, schedule);
    stays ? out.push_back(stmt) : broadcast_around(stmt, schedule, out);
  });
  return schedule;
}

}  // namespace tilejit::passes
