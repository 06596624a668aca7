#include <map>
#include <set>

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

/// Whether the first statement to touch the fragment is a GEMM that adds to all of it. In a branch, on either side.
bool starts_with_gemm(const Stmt& stmt, const Buffer& fragment, bool enters_branches) {
  if (const auto* gemm = stmt.as<Gemm>()) return gemm->c.buffer == fragment && is_whole(gemm->c);
  if (own_effects_of(stmt).touched.contains(fragment)) return false;
  const auto starts = [&](const Block& body) {
    const auto first =
        std::ranges::find_if(body, [&](const Stmt& inner) { return effects_of(inner).touched.contains(fragment); });
    return first != body.end() && starts_with_gemm(*first, fragment, enters_branches);
  };
  if (const auto* loop = stmt.as<For>())
    return as_integer(simplify(loop->stop - loop->start)) == 1 && starts(loop->body);
  const auto* branch = stmt.as<If>();
  return branch && enters_branches && (starts(branch->then_body) || starts(branch->else_body));
}

/// The statement, doing the clear's work too. The clear goes to the start of a nested block, to be folded there.
Stmt after_clear(const Stmt& stmt, const Stmt& clear, const Expr& condition) {
  const auto* gemm = stmt.as<Gemm>();
  if (!gemm) {
    return map_blocks(stmt, [&](Block body) {
      body.insert(body.begin(), clear);
      return body;
    });
  }
  Gemm clearing = *gemm;
  clearing.clear = either(condition, gemm->clear);
  clearing.promotes &= !is_true(clearing.clear) || shape_of(gemm->a)[gemm->transpose_a ? 0 : 1] > promotion_depth;
  return {std::move(clearing), stmt.where()};
}

Block fold(const Block& block) {
  Block out;
  std::map<Buffer, std::size_t> last_touch;
  std::set<std::size_t, std::greater<>> folded;
  for (const Stmt& stmt : block) {
    Stmt own = stmt;
    for (const Buffer& buffer : effects_of(stmt).touched) {
      const auto last = last_touch.find(buffer);
      if (buffer->space == Space::fragment && last != last_touch.end()) {
        const Stmt& clear = out[last->second];
        const Expr condition = clearing_condition(clear, buffer);
        if (condition && starts_with_gemm(stmt, buffer, is_true(condition))) {
          own = after_clear(own, clear, condition);
          folded.insert(last->second);
        }
      }
      last_touch[buffer] = out.size();
    }
    out.push_back(own.as<Parallel>() ? own : map_blocks(own, fold));
  }
  for (const std::size_t at : folded) out.erase(out.begin() + static_cast<std::ptrdiff_t>(at));
  return out;
}

}  // namespace

Schedule fold_clears(Schedule schedule) {
  schedule.kernel.body = fold(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
