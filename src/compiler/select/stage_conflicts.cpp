#include "compiler/ir/walk.hpp"
#include "compiler/passes/loops.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/ownership.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool is_collective(const Stmt& stmt) {
  return !(stmt.as<Let>() || stmt.as<Store>() || stmt.as<Atomic>() || stmt.as<Print>() || stmt.as<For>() ||
           stmt.as<If>());
}

/// Replicas that write registers must all run, but only one of them may touch memory that the loop updates.
bool replicas_would_race(const Parallel& loop) {
  if (layout::replica_count(loop.layout.value()) == 1) return false;
  const std::vector<ElementAccess> accesses = element_accesses(loop.body);
  const Effects effects = effects_of(loop.body);
  return std::ranges::any_of(accesses, [&](const ElementAccess& access) {
    if (access.atomic) return access.atomic->previous != nullptr;
    return !access.write && is_memory(access.buffer) && effects.writes.contains(access.buffer);
  });
}

class Stager {
 public:
  explicit Stager(Schedule& schedule) : schedule_(schedule) {}

  Block stage(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<Parallel>()) {
        stage_around(stmt, conflicts_in_loop(*loop), out);
      } else if (any_stmt({stmt}, is_collective)) {
        out.push_back(map_blocks(stmt, [&](const Block& nested) { return stage(nested); }));
      } else {
        // Scalar code is one iteration that every thread runs.
        const layout::FragmentLayout everywhere{{}, {{schedule_.kernel.threads, layout::replicated, 0}}, {}};
        stage_around(stmt, misplaced_in({.body = {stmt}, .layout = everywhere}), out);
      }
    }
    return out;
  }

 private:
  BufferSet misplaced_in(const Parallel& loop) const {
    BufferSet misplaced;
    for (const ElementAccess& access : element_accesses(loop.body)) {
      if (access.buffer->space != Space::fragment || misplaced.contains(access.buffer)) continue;
      if (!is_in_registers(access, loop, schedule_.fragment_layouts.at(access.buffer))) misplaced.insert(access.buffer);
    }
    return misplaced;
  }

  BufferSet conflicts_in_loop(const Parallel& loop) const {
    BufferSet conflicts = misplaced_in(loop);
    const Effects effects = effects_of(loop.body);
    const bool stages_an_update = std::ranges::any_of(conflicts, [&](const Buffer& fragment) {
      return effects.reads.contains(fragment) && effects.writes.contains(fragment);
    });
    if (replicas_would_race(loop) || (stages_an_update && layout::replica_count(loop.layout.value()) > 1)) {
      for (const Buffer& buffer : effects.writes) {
        if (buffer->space == Space::fragment) conflicts.insert(buffer);
      }
    }
    return conflicts;
  }

  void stage_around(const Stmt& original, const BufferSet& fragments, Block& out) {
    const Location& where = original.where();
    Block staged{original};
    Block afterwards;
    for (const Buffer& fragment : fragments) {
      const Buffer tile =
          make_buffer(fragment->name + "_staged", fragment->dtype, Space::shared, tile_shape(fragment), where);
      const layout::FragmentLayout& layout = schedule_.fragment_layouts.at(fragment);
      if (!overwrites(original, fragment)) out.push_back(whole_copy_loop(fragment, tile, layout, where));
      if (effects_of(original).writes.contains(fragment))
        afterwards.push_back(whole_copy_loop(tile, fragment, layout, where));
      staged = redirect(staged, fragment, tile);
      schedule_.remarks.push_back(
          {Remark::Kind::staging, where,
           fmt::format("{} passes through shared memory here, since threads use elements that others hold",
                       fragment->name),
           fmt::format("index {} by the plain indices of a Parallel loop, beside fragments of its own layout; or make "
                       "it a shared tile",
                       fragment->name)});
    }
    out.push_back(staged.front());
    out.insert(out.end(), afterwards.begin(), afterwards.end());
  }

  Schedule& schedule_;
};

}  // namespace

Schedule stage_conflicts(Schedule schedule) {
  schedule.kernel.body = Stager(schedule).stage(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
