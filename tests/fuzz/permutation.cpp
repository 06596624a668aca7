#include "fuzz/permutation.hpp"

#include <fmt/format.h>

#include <random>
#include <set>

#include "compiler/ir/walk.hpp"

namespace tilejit::fuzz {
namespace {

using ir::Block;
using ir::Stmt;

bool may_swap(const Stmt& first, const Stmt& second) {
  const auto keeps_its_place = [](const Stmt& stmt) {
    return ir::meets_other_roles(stmt) || ir::hand_overs_in({stmt});
  };
  const ir::Effects a = ir::effects_of(first), b = ir::effects_of(second);
  const auto conflicts = [&](const ir::Buffer& buffer) {
    return b.writes.contains(buffer) || (a.writes.contains(buffer) && b.touched.contains(buffer)) ||
           // Tensors may be one view.
           (buffer->space == ir::Space::global && a.writes.contains(buffer));
  };
  return !keeps_its_place(first) && !keeps_its_place(second) && std::ranges::none_of(a.touched, conflicts) &&
         std::ranges::none_of(ir::vars_bound_by(first), [&](const ir::Var& var) { return ir::uses({second}, var); });
}

Block shuffled(const Block& block, bool in_pipeline, std::mt19937_64& engine) {
  Block out;
  for (const Stmt& stmt : block) {
    const bool pipelines = stmt.as<ir::For>() ? stmt.as<ir::For>()->stages > 0 : in_pipeline;
    const auto permute = [&](const Block& nested) { return shuffled(nested, pipelines, engine); };
    out.push_back(stmt.as<ir::Parallel>() ? stmt : ir::map_blocks(stmt, permute));
  }
  for (std::size_t swaps = in_pipeline && out.size() > 1 ? out.size() * out.size() : 0; swaps > 0; --swaps) {
    const std::size_t at = engine() % (out.size() - 1);
    if (may_swap(out[at], out[at + 1])) std::swap(out[at], out[at + 1]);
  }
  return out;
}

}  // namespace

ir::Program permuted(ir::Program program, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  for (ir::Kernel& kernel : program.kernels) kernel.body = shuffled(kernel.body, false, engine);
  return program;
}

std::vector<int> estimated_cycles(const lower::Lowering& lowering) {
  std::vector<int> cycles;
  for (const std::vector<passes::Schedule>& roles : lowering.roles) {
    for (const passes::Schedule& role : roles) {
      for (const passes::LoopEstimate& estimate : role.loop_estimates) {
        if (estimate.is_order_free) cycles.push_back(estimate.cycles);
      }
    }
  }
  std::ranges::sort(cycles);
  return cycles;
}

std::string difference_in_cycles(const lower::Lowering& written, const lower::Lowering& reordered) {
  // Where layouts conflict, the first statement decides which tile is staged, and the loops then hold other work.
  const auto stagings = [](const lower::Lowering& lowering) {
    std::multiset<std::string> texts;
    for (const thread::Remark& remark : lowering.module.remarks) {
      if (remark.kind == thread::Remark::Kind::staging) texts.insert(remark.text);
    }
    return texts;
  };
  if (stagings(written) != stagings(reordered)) return {};
  const std::vector<int> a = estimated_cycles(written), b = estimated_cycles(reordered);
  // The search is a heuristic, and the written order wins a near tie.
  const auto is_close = [](int one, int other) { return std::min(one, other) >= 0.95 * std::max(one, other); };
  if (a.size() != b.size() || std::ranges::equal(a, b, is_close)) return {};
  return fmt::format("its loops take {} cycles as written, and {} in another order", fmt::join(a, ", "),
                     fmt::join(b, ", "));
}

}  // namespace tilejit::fuzz
