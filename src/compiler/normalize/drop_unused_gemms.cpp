#include <set>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// The buffers whose values something later may use.
using Live = std::set<Buffer>;

bool is_unused(const Effects& effects, const Live& live) {
  return !effects.writes.empty() && std::ranges::all_of(effects.writes, [&](const Buffer& buffer) {
    return buffer->space == Space::fragment && !live.contains(buffer);
  });
}

Block without_unused(const Block& block, Live& live);

/// For a block that repeats. What it overwrites is dead before it only if it `surely_runs`.
Block repeated_without_unused(const Block& block, Live& live, bool surely_runs) {
  for (;;) {
    Live at_start = live;
    Block kept = without_unused(block, at_start);
    const std::size_t known = live.size();
    live.insert(at_start.begin(), at_start.end());
    if (live.size() != known) continue;
    if (surely_runs) live = std::move(at_start);
    return kept;
  }
}

/// Takes `live` from the end of a loop or a branch to its start.
Stmt nested_without_unused(const Stmt& stmt, Live& live) {
  const auto* loop = stmt.as<For>();
  const auto iterations = loop ? as_integer(simplify(loop->stop - loop->start)) : std::nullopt;
  Live before;
  Stmt kept = map_blocks(stmt, [&](const Block& body) {
    Live own = live;
    Block block =
        loop && iterations != 1 ? repeated_without_unused(body, own, iterations > 1) : without_unused(body, own);
    before.merge(own);
    return block;
  });
  const Effects own = own_effects_of(stmt);
  before.insert(own.reads.begin(), own.reads.end());
  live = std::move(before);
  return kept;
}

/// Takes `live` from the end of the block to its start.
Block without_unused(const Block& block, Live& live) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    if (stmt->as<For>() || stmt->as<If>()) {
      kept.push_back(nested_without_unused(*stmt, live));
      continue;
    }
    const Effects effects = effects_of(*stmt);
    if (is_unused(effects, live)) continue;
    const auto* gemm = stmt->as<Gemm>();
    for (const Buffer& buffer : effects.writes) {
      if (gemm ? is_whole(gemm->c) : overwrites(*stmt, buffer)) live.erase(buffer);
    }
    live.insert(effects.reads.begin(), effects.reads.end());
    kept.push_back(*stmt);
  }
  std::ranges::reverse(kept);
  return kept;
}

int gemms_in(const Block& block) {
  int count = 0;
  for_each_operation(block, [&](const Stmt& stmt) { count += stmt.as<Gemm>() ? 1 : 0; });
  return count;
}

}  // namespace

Schedule drop_unused_gemms(Schedule schedule) {
  const int gemms = gemms_in(schedule.kernel.body);
  if (gemms == 0) return schedule;
  Live live;
  Block kept = repeated_without_unused(schedule.kernel.body, live, true);  // A persistent block repeats it.
  if (gemms_in(kept) < gemms) schedule.kernel.body = std::move(kept);      // NVRTC drops the rest by itself.
  return schedule;
}

}  // namespace tilejit::passes
