#include <set>

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/layout/reduction.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/known_values.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// For `total(i) = total(i) op other`, where `other` doesn't read `total`, gives `other`.
Expr update_operand(const Stmt& stmt, const Buffer& total, Op op) {
  const auto* store = stmt.as<Store>();
  if (!store || store->buffer != total || store->value->op != op) return nullptr;
  const Expr own = load(total, store->indices);
  const auto& operands = store->value->operands;
  const Expr& other = same(operands[0], own) ? operands[1] : operands[0];
  const bool updates = same(operands[0], own) || same(operands[1], own);
  return updates && !any_node(other, [&](const Expr& node) { return node->buffer == total; }) ? other : nullptr;
}

/// The stores that multiply `total`, unless the body does more with it than those and `merge`.
std::optional<std::vector<const Store*>> scalings_of(const Buffer& total, const Block& body, const Stmt& merge) {
  std::vector<const Store*> scalings;
  bool is_linear = true;
  for_each_operation(body, [&](const Stmt& stmt) {
    if (&stmt == &merge || !effects_of(stmt).touched.contains(total)) return;
    const auto* loop = stmt.as<Parallel>();
    is_linear = is_linear && loop && std::ranges::all_of(loop->body, [&](const Stmt& inner) {
                  if (!update_operand(inner, total, Op::multiply)) return !effects_of(inner).touched.contains(total);
                  scalings.push_back(inner.as<Store>());
                  return true;
                });
  });
  return is_linear ? std::optional(scalings) : std::nullopt;
}

/// Whether threads whose numbers differ in `mask` hold the same elements. Padding may stand where a copy could.
bool is_replicated_across(const layout::FragmentLayout& layout, int mask) {
  const auto place_of = [&](int thread) {
    return layout::coordinates_of(layout.threads, thread, count_of(layout.shape));
  };
  for (int thread = 0; thread < layout::slot_count(layout.threads); ++thread) {
    if (place_of(thread) != place_of(thread ^ mask)) return false;
  }
  return true;
}

/// The fragment that `merge` adds the reduction's results to, register by register, or null.
Buffer running_sum(const FragmentReduce& reduce, const Stmt& merge, const Schedule& schedule) {
  const auto* loop = merge.as<Parallel>();
  const auto* store = loop && loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
  if (reduce.op != Op::add || reduce.scratch || !store || store->buffer->space != Space::fragment) return nullptr;
  const Expr added = update_operand(loop->body[0], store->buffer, Op::add);
  if (!added || added->buffer != reduce.target || !is_one_to_one({store->buffer, store->indices}, *loop))
    return nullptr;
  const auto& layouts = schedule.fragment_layouts;
  const std::vector<int> masks = layout::exchange_for(layouts.at(reduce.source), reduce.dim).shuffle_masks;
  const bool has_room_for_parts =
      std::ranges::all_of(masks, [&](int mask) { return is_replicated_across(layouts.at(store->buffer), mask); });
  return !masks.empty() && has_room_for_parts ? store->buffer : nullptr;
}

/// Scaling a sum part by part is as good as another order of summation only if no parts cancel, and no factor is
/// infinite: a part that is 0 would become NaN.
class SumSplitter {
 public:
  explicit SumSplitter(Schedule& schedule) : schedule_(schedule) {}

  Block split(const Block& block, KnownValues known) {
    Block out;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<Parallel>()) {
        follow(*loop, known);
        out.push_back(stmt);
        continue;
      }
      const auto* reduce = stmt.as<FragmentReduce>();
      if (reduce && (reduce->absolute || known.is_non_negative(reduce->source))) non_negative_.insert(reduce->target);
      if (!stmt.as<For>() && !stmt.as<If>()) {
        known.pass(stmt);
        out.push_back(stmt);
        continue;
      }
      const KnownValues before = known;
      known.pass(stmt);
      const Stmt inner =
          map_blocks(stmt, [&](const Block& body) { return split(body, stmt.as<If>() ? before : known); });
      inner.as<For>() ? split_in_loop(inner, before, known, out) : out.push_back(inner);
    }
    return out;
  }

 private:
  void follow(const Parallel& loop, KnownValues& known) {
    for (const Stmt& stmt : loop.body) {
      const auto* store = stmt.as<Store>();
      const Expr factor = store ? update_operand(stmt, store->buffer, Op::multiply) : nullptr;
      if (factor && known.is_from_zero_to_one(factor)) decays_.insert(store);
      known.pass(stmt, loop);
    }
  }

  void split_in_loop(const Stmt& stmt, const KnownValues& before, KnownValues& after, Block& out) {
    For loop = *stmt.as<For>();
    Block joins;
    for (std::size_t at = 0; at + 1 < loop.body.size(); ++at) {
      const auto* reduce = loop.body[at].as<FragmentReduce>();
      const Stmt& merge = loop.body[at + 1];
      const Buffer total = reduce ? running_sum(*reduce, merge, schedule_) : nullptr;
      const auto scalings = total ? scalings_of(total, loop.body, merge) : std::nullopt;
      if (!scalings) continue;
      const bool stays_non_negative =
          before.is_non_negative(total) && non_negative_.contains(reduce->target) &&
          std::ranges::all_of(*scalings, [&](const Store* scaling) { return decays_.contains(scaling); });
      if (stays_non_negative) {
        after.assume_non_negative(total);
      } else if (!scalings->empty() && is_float(total->dtype)) {
        schedule_.asides.push_back(
            {Remark::Kind::pipeline, merge.where(),
             fmt::format("{} crosses lanes in each iteration: scaled part by part, it could lose bits", total->name),
             "start it at 0, sum values that can't be negative, and scale it by exp(old_max - max) or by "
             "clamp(factor, 0, 1)"});
        continue;
      }
      out.emplace_back(SplitSum{total, reduce->source, reduce->dim, false}, merge.where());
      joins.emplace_back(SplitSum{total, reduce->source, reduce->dim, true}, merge.where());
      FragmentReduce own = *reduce;
      own.within_thread = true;
      loop.body[at] = {own, merge.where()};
    }
    out.emplace_back(std::move(loop), stmt.where());
    out.insert(out.end(), joins.begin(), joins.end());
  }

  Schedule& schedule_;
  BufferSet non_negative_;         ///< The results of reductions whose terms are.
  std::set<const Store*> decays_;  ///< Those that multiply their target by a factor from 0 to 1.
};

}  // namespace

Schedule split_sums(Schedule schedule) {
  const bool sums_in_loop = any_stmt(schedule.kernel.body, [](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    return loop && std::ranges::any_of(loop->body, [](const Stmt& inner) { return inner.as<FragmentReduce>(); });
  });
  if (sums_in_loop) schedule.kernel.body = SumSplitter(schedule).split(schedule.kernel.body, {});
  return schedule;
}

}  // namespace tilejit::passes
