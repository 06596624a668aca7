#include "compiler/schedule/partition.hpp"

#include "compiler/ir/walk.hpp"
#include "compiler/passes/loops.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool is_whole_in_first_warpgroup(const layout::FragmentLayout& layout) {
  int threads = 1;
  return std::ranges::all_of(layout.threads, [&](const layout::Digit& digit) {
    threads *= digit.extent;
    return threads <= layout::warpgroup_size || digit.dim == layout::replicated;
  });
}

/// Whether the other warpgroups would only repeat what the first one does.
bool needs_only_first_warpgroup(const Stmt& stmt, const Schedule& schedule) {
  if (const auto* loop = stmt.as<Parallel>()) return is_whole_in_first_warpgroup(loop->layout.value());
  Buffer decisive;
  if (const auto* product = stmt.as<TensorGemm>()) decisive = product->gemm.c.buffer;
  if (const auto* reduce = stmt.as<FragmentReduce>(); reduce && !reduce->scratch) decisive = reduce->source;
  if (const auto* sum = stmt.as<SplitSum>()) decisive = sum->total;
  if (const auto* store = stmt.as<MatrixStore>()) decisive = store->copy.source.buffer;
  if (const auto* store = stmt.as<BulkStore>(); store && store->scratch) decisive = store->copy.source.buffer;
  return decisive && is_whole_in_first_warpgroup(schedule.fragment_layouts.at(decisive));
}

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

bool is_solo(const Stmt& stmt, const Schedule& schedule) {
  const BufferSet& solo = schedule.solo_fragments;
  return !solo.empty() && needs_only_first_warpgroup(stmt, schedule) &&
         std::ranges::any_of(effects_of(stmt).touched, [&](const Buffer& buffer) { return solo.contains(buffer); });
}

Block without_solo_work(const Block& block, const Schedule& schedule) {
  return expand_stmts(block, [&](const Stmt& stmt, Block& out) {
    if (const auto* wait = stmt.as<GemmWait>()) {
      GemmWait all{0, wait->retired};  // the count included GEMMs that these warps never issue
      std::erase_if(all.retired, [&](const Buffer& buffer) { return schedule.solo_fragments.contains(buffer); });
      out.emplace_back(std::move(all), stmt.where());
    } else if (!is_solo(stmt, schedule)) {
      out.push_back(stmt);
    }
  });
}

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
