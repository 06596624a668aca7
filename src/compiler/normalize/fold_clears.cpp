#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// The condition under which the statement sets all of the fragment to 0. Null if it does anything else.
Expr clearing_condition(const Stmt& stmt, const Buffer& fragment) {
  if (const auto* branch = stmt.as<If>()) {
    if (branch->then_body.size() != 1 || !branch->else_body.empty() || has_load(branch->condition)) return nullptr;
    const Expr inner = clearing_condition(branch->then_body[0], fragment);
    return inner ? both(branch->condition, inner) : nullptr;
  }
  const auto* loop = stmt.as<Parallel>();
  const auto* store = loop && loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
  return store && same(store->value, constant(fragment->dtype, 0)) && overwrites(stmt, fragment) ? boolean(true)
                                                                                                 : nullptr;
}

Block fold(const Block& block) {
  Block out;
  std::map<Buffer, std::size_t> last_touch;
  std::vector<std::size_t> folded;
  for (const Stmt& stmt : block) {
    out.push_back(stmt.as<Parallel>() ? stmt : map_blocks(stmt, fold));
    const auto* gemm = stmt.as<Gemm>();
    const bool may_clear = gemm && gemm->c.buffer->space == Space::fragment && is_whole(gemm->c);
    if (const auto last = may_clear ? last_touch.find(gemm->c.buffer) : last_touch.end(); last != last_touch.end()) {
      if (const Expr condition = clearing_condition(out[last->second], gemm->c.buffer)) {
        Gemm clearing = *gemm;
        clearing.clear = either(condition, gemm->clear);
        clearing.promotes &= !is_true(clearing.clear) || shape_of(gemm->a)[gemm->transpose_a ? 0 : 1] > promotion_depth;
        out.back() = {std::move(clearing), stmt.where()};
        folded.push_back(last->second);
      }
    }
    for (const Buffer& buffer : effects_of(stmt).touched) last_touch[buffer] = out.size() - 1;
  }
  std::ranges::sort(folded, std::greater{});
  for (const std::size_t at : folded) out.erase(out.begin() + static_cast<std::ptrdiff_t>(at));
  return out;
}

}  // namespace

Schedule fold_clears(Schedule schedule) {
  schedule.kernel.body = fold(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
