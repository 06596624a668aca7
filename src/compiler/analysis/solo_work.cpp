#include "compiler/analysis/solo_work.hpp"

#include "compiler/ir/walk.hpp"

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

}  // namespace tilejit::passes
