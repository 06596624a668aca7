#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <chrono>

#include "base/log.hpp"
#include "base/text.hpp"
#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/verify.hpp"

namespace tilejit::passes {
namespace {

using Roles = std::vector<Schedule>;

/// Applies passes, and shows each result to the log, the verifier and the observer.
class Runner {
 public:
  Runner(const Schedule& kernel, const AfterPass& observer)
      : observer_(observer), verifier_(verifies_every_pass() ? std::make_unique<Verifier>(kernel) : nullptr) {}

  /// For a pass that takes one group at a time. A producer needs none of them.
  template <class Pass, class... Options>
  void each(Roles& roles, std::string_view name, Stage reached, Pass pass, Options... options) const {
    all(roles, name, reached, [&](Roles& every) {
      for (Schedule& schedule : every) {
        if (!schedule.group.is_producer) schedule = pass(std::move(schedule), options...);
      }
    });
  }

  template <class Pass>
  void all(Roles& roles, std::string_view name, Stage reached, const Pass& pass) const {
    const auto start = std::chrono::steady_clock::now();
    pass(roles);
    show(roles, name, reached, std::chrono::steady_clock::now() - start);
  }

 private:
  void show(const Roles& roles, std::string_view name, Stage reached,
            std::chrono::duration<double, std::milli> time) const {
    for (const Schedule& schedule : roles) {
      if (logs(LogLevel::debug))
        log(LogLevel::debug,
            fmt::format("after {} ({:.2f} ms):\n{}", name, time.count(), ir::to_string(schedule.kernel.body)));
      if (verifier_) verifier_->check(schedule, reached, name);
      if (observer_) observer_(name, schedule);
    }
    if (verifier_) verify_channel_ends(roles, name);
  }

  const AfterPass& observer_;
  std::unique_ptr<Verifier> verifier_;
};

Roles spend(const Runner& run, Roles roles, Allowance allowance) {
  run.each(roles, "select_copies", Stage::shared_laid_out, select_copies, allowance);
  run.each(roles, "map_blocks", Stage::blocks_mapped, map_blocks);
  run.all(roles, "open_channels", Stage::blocks_mapped, open_channels);
  run.all(roles, "pipeline_loops", Stage::pipelined, [&](Roles& every) { pipeline_loops(every, allowance); });
  run.each(roles, "split_teams", Stage::pipelined, split_teams);
  run.each(roles, "schedule_loops", Stage::overlapped, schedule_loops);
  run.each(roles, "place_awaits", Stage::awaited, place_awaits);
  run.all(roles, "allocate_shared", Stage::allocated, allocate_shared);
  return roles;
}

int most_stages(const Roles& roles) {
  int most = 0;
  for (const Schedule& role : roles) {
    ir::for_each_stmt(role.kernel.body, [&](const ir::Stmt& stmt) {
      if (const auto* loop = stmt.as<ir::For>()) most = std::max(most, loop->stages);
    });
  }
  return most;
}

[[noreturn]] void fail_to_fit(const Roles& roles) {
  std::string tiles;
  ir::BufferSet listed;
  for (const Schedule& schedule : roles) {
    for (const ir::Buffer& tile : ir::effects_of(schedule.kernel.body).touched) {
      if (tile->space != ir::Space::shared || listed.contains(tile)) continue;
      listed.insert(tile);
      std::string shape;
      for (const int extent : ir::tile_shape(tile)) shape += fmt::format("{}{}", shape.empty() ? "" : "x", extent);
      tiles += fmt::format("{}{} ({} {}, line {}) {}", tiles.empty() ? "" : ", ", tile->name, shape, tile->dtype,
                           tile->where.line(), with_commas(schedule.shared_layouts.at(tile).bytes()));
    }
  }
  const Schedule& schedule = roles.back();
  fail_at(schedule.kernel.where,
          "this kernel needs {} bytes of shared memory even with one stage, and {} has {}:\n  {}. Use smaller tiles.",
          with_commas(schedule.shared_bytes), schedule.target.name, with_commas(schedule.target.shared_bytes), tiles);
}

/// Adds a second slot for held tiles, if that takes only shared memory that no other block of the SM could use.
Roles with_spare_memory_spent(const Runner& run, const Roles& roles, Allowance allowance, Roles fitting) {
  const bool may_share_sm = leaves_registers_for_second_block(fitting.front(), fitting.front().block.threads);
  const auto blocks_of = [&](std::int64_t bytes) {
    const std::int64_t blocks = roles.back().target.blocks_of(bytes);
    return may_share_sm ? blocks : std::min<std::int64_t>(blocks, 1);
  };
  const std::int64_t used = fitting.back().shared_bytes;
  std::int64_t more = 0;
  for (const Schedule& group : fitting) more += group.group.is_producer ? 0 : group.held_bytes;
  if (more == 0 || blocks_of(used + more) < blocks_of(used)) return fitting;
  allowance.held_slots = 2;
  Roles roomier = spend(run, roles, allowance);
  return blocks_of(roomier.back().shared_bytes) < blocks_of(used) ? fitting : roomier;
}

/// The first schedule that fits, giving up the stores' scratch space before each stage.
Roles fit_shared_memory(const Runner& run, const Roles& roles) {
  constexpr int most_panels = 4;
  for (Allowance allowance{most_stages(roles), most_panels};;) {
    Roles candidate = spend(run, roles, allowance);
    if (candidate.back().shared_bytes <= roles.back().target.shared_bytes)
      return with_spare_memory_spent(run, roles, allowance, std::move(candidate));
    if (allowance.store_panels > 0) {
      allowance.store_panels /= 2;
    } else if (allowance.stages > 0) {
      allowance = {allowance.stages - 1, most_panels};
    } else {
      fail_to_fit(candidate);
    }
  }
}

}  // namespace

std::vector<Schedule> run_passes(const Schedule& kernel, const AfterPass& observer) {
  const Runner run(kernel, observer);
  Roles roles;
  run.all(roles, "split_roles", Stage::split, [&](Roles& none) { none = split_roles(kernel); });
  run.each(roles, "join_row_copies", Stage::split, join_row_copies);
  run.each(roles, "hoist_divisions", Stage::split, hoist_divisions);
  run.each(roles, "recognize_copies", Stage::split, recognize_copies);
  run.each(roles, "forward_values", Stage::split, forward_values);
  run.each(roles, "align_counters", Stage::split, align_counters);
  run.each(roles, "open_inner_loops", Stage::split, open_inner_loops);
  run.each(roles, "fold_clears", Stage::split, fold_clears);
  run.each(roles, "drop_unused_gemms", Stage::split, drop_unused_gemms);
  run.each(roles, "convert_operands", Stage::split, convert_operands);
  run.each(roles, "hoist_invariants", Stage::split, hoist_invariants);
  run.each(roles, "bind_operands", Stage::split, bind_operands);
  run.each(roles, "select_gemms", Stage::gemms_selected, select_gemms);
  run.each(roles, "expand_reductions", Stage::reductions_expanded, expand_reductions);
  run.each(roles, "expand_copies", Stage::copies_expanded, expand_copies);
  run.each(roles, "infer_layouts", Stage::fragments_laid_out, infer_layouts);
  run.each(roles, "stage_conflicts", Stage::fragments_laid_out, stage_conflicts);
  run.each(roles, "partition_warpgroups", Stage::fragments_laid_out, partition_warpgroups);
  run.each(roles, "split_sums", Stage::fragments_laid_out, split_sums);
  run.all(roles, "lay_out_shared", Stage::shared_laid_out, lay_out_shared);
  roles = fit_shared_memory(run, roles);
  run.each(roles, "insert_barriers", Stage::allocated, insert_barriers);
  run.each(roles, "take_turns", Stage::allocated, take_turns);
  run.all(roles, "allocate_registers", Stage::allocated, allocate_registers);
  run.all(roles, "allocate_barriers", Stage::allocated, allocate_barriers);
  return roles;
}

}  // namespace tilejit::passes
