#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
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

bool runs_once(const For& loop) { return as_integer(simplify(loop.stop - loop.start)) == 1; }

Block fold(const Block& block) {
  Block out;
  std::map<Buffer, std::size_t> last_touch;
  std::vector<std::size_t> folded;
  const auto take_clear = [&](Stmt& stmt) {
    const auto* gemm = stmt.as<Gemm>();
    if (!gemm || gemm->c.buffer->space != Space::fragment || !is_whole(gemm->c)) return;
    const auto last = last_touch.find(gemm->c.buffer);
    const Expr condition = last != last_touch.end() ? clearing_condition(out[last->second], gemm->c.buffer) : nullptr;
    if (!condition) return;
    Gemm clearing = *gemm;
    clearing.clear = either(condition, gemm->clear);
    clearing.promotes &= !is_true(clearing.clear) || shape_of(gemm->a)[gemm->transpose_a ? 0 : 1] > promotion_depth;
    stmt = {std::move(clearing), stmt.where()};
    folded.push_back(last->second);
  };
  const auto take_clears_into = [&](Block body) {
    for (Stmt& stmt : body) {
      take_clear(stmt);
      for (const Buffer& buffer : effects_of(stmt).touched) last_touch.erase(buffer);
    }
    return body;
  };
  for (const Stmt& stmt : block) {
    Stmt own = stmt.as<Parallel>() ? stmt : map_blocks(stmt, fold);
    if (const auto* loop = own.as<For>(); loop && runs_once(*loop)) own = map_blocks(own, take_clears_into);
    take_clear(own);
    out.push_back(std::move(own));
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
