#include <set>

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

/// For a block that may run any number of times.
Block repeated_without_unused(const Block& block, Live& live) {
  for (;;) {
    Live at_start = live;
    Block kept = without_unused(block, at_start);
    const std::size_t known = live.size();
    live.merge(at_start);
    if (live.size() == known) return kept;
  }
}

/// Takes `live` from the end of the block to its start.
Block without_unused(const Block& block, Live& live) {
  Block kept;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    if (stmt->as<For>() || stmt->as<If>()) {
      kept.push_back(map_blocks(*stmt, [&](const Block& body) { return repeated_without_unused(body, live); }));
      const Effects own = effects_of(map_blocks(*stmt, [](const Block&) { return Block{}; }));
      live.insert(own.reads.begin(), own.reads.end());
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
  Block kept = repeated_without_unused(schedule.kernel.body, live);    // A persistent block repeats it.
  if (gemms_in(kept) < gemms) schedule.kernel.body = std::move(kept);  // NVRTC drops the rest by itself.
  return schedule;
}

}  // namespace tilejit::passes
