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

/// `t(i) = t(i) * factor + addend`, where neither reads `t`. Either may be null.
struct Update {
  Expr factor, addend;
};

std::optional<Update> as_update(const Store& store) {
  const Expr own = load(store.buffer, store.indices);
  const auto scaled = [&](const Expr& product, const Expr& addend) -> std::optional<Update> {
    if (same(product, own)) return Update{nullptr, addend};
    if (product->op != Op::multiply && (product != store.value || product->op != Op::fma)) return std::nullopt;
    const Expr &left = product->operands[0], &right = product->operands[1];
    return same(left, own) || same(right, own) ? std::optional(Update{same(left, own) ? right : left, addend})
                                               : std::nullopt;
  };
  const std::vector<Expr>& operands = store.value->operands;
  std::optional<Update> update;
  if (store.value->op == Op::add) {
    update = scaled(operands[0], operands[1]);
    if (!update) update = scaled(operands[1], operands[0]);
  } else {
    update = scaled(store.value, store.value->op == Op::fma ? operands[2] : nullptr);
  }
  const auto reads_own = [&](const Expr& part) {
    return part && any_node(part, [&](const Expr& node) { return node->buffer == store.buffer; });
  };
  return update && !reads_own(update->factor) && !reads_own(update->addend) ? update : std::nullopt;
}

/// The stores that touch a fragment, or nothing if anything but plain stores to fragments does.
std::optional<std::vector<const Store*>> stores_touching(const Buffer& fragment, const Block& block,
                                                         const Stmt* except = nullptr) {
  std::vector<const Store*> stores;
  bool is_plain = true;
  for_each_operation(block, [&](const Stmt& stmt) {
    if ((except && &stmt.node() == &except->node()) || !effects_of(stmt).touched.contains(fragment)) return;
    const auto* loop = stmt.as<Parallel>();
    is_plain = is_plain && loop && std::ranges::all_of(loop->body, [&](const Stmt& inner) {
                 if (!effects_of(inner).touched.contains(fragment)) return true;
                 const auto* store = stores.emplace_back(inner.as<Store>());
                 return store && store->buffer->space == Space::fragment &&
                        is_one_to_one({store->buffer, store->indices}, *loop);
               });
  });
  return is_plain ? std::optional(stores) : std::nullopt;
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

/// A fragment that a loop only scales, and adds a reduction's results to.
struct RunningSum {
  Buffer total;
  std::vector<const Store*> scalings;
};

/// The one store that adds the reduction's results to a fragment, perhaps after copies that nothing else reads.
const Store* sole_addition(const Stmt& reduction, const Schedule& schedule) {
  const FragmentReduce& reduce = *reduction.as<FragmentReduce>();
  const auto& layouts = schedule.fragment_layouts;
  const std::vector<int> masks = layout::exchange_for(layouts.at(reduce.source), reduce.dim).shuffle_masks;
  if (reduce.op != Op::add || reduce.scratch || reduce.within_thread || masks.empty()) return nullptr;
  for (const Store* step = nullptr;;) {
    const Buffer parts = step ? step->buffer : reduce.target;
    std::vector<const Store*> users =
        stores_touching(parts, schedule.kernel.body, &reduction).value_or(std::vector<const Store*>{});
    std::erase(users, step);
    if (users.size() != 1 || users[0]->buffer == parts) return nullptr;
    step = users[0];
    if (!std::ranges::all_of(masks, [&](int mask) { return is_replicated_across(layouts.at(step->buffer), mask); }))
      return nullptr;
    if (step->value->buffer == parts) continue;
    const std::optional<Update> update = as_update(*step);
    const auto is_part = [&](const Expr& node) { return node->buffer == parts; };
    return update && update->addend && is_part(update->addend) && !(update->factor && any_node(update->factor, is_part))
               ? step
               : nullptr;
  }
}

std::optional<RunningSum> running_sum(const Stmt& reduction, const Block& loop_body, const Schedule& schedule) {
  const Store* addition = sole_addition(reduction, schedule);
  const auto stores = addition ? stores_touching(addition->buffer, loop_body) : std::nullopt;
  if (!stores || std::ranges::count(*stores, addition) == 0) return std::nullopt;
  RunningSum sum{addition->buffer};
  for (const Store* store : *stores) {
    const std::optional<Update> update = store->buffer == sum.total ? as_update(*store) : std::nullopt;
    if (!update || (update->addend && store != addition)) return std::nullopt;
    if (update->factor) sum.scalings.push_back(store);
  }
  return sum;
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
        if (reduce && non_negative_.contains(reduce->target)) known.assume_non_negative(reduce->target);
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
      const std::optional<Update> update = store ? as_update(*store) : std::nullopt;
      if (update && update->factor && known.is_from_zero_to_one(update->factor)) decays_.insert(store);
      known.pass(stmt, loop);
    }
  }

  void split_in_loop(const Stmt& stmt, const KnownValues& before, KnownValues& after, Block& out) {
    For loop = *stmt.as<For>();
    Block joins;
    loop.body = expand_stmts(loop.body, [&](const Stmt& inner, Block& body) {
      body.push_back(inner);
      const auto* reduce = inner.as<FragmentReduce>();
      const std::optional<RunningSum> sum = reduce ? running_sum(inner, loop.body, schedule_) : std::nullopt;
      if (!sum) return;
      const Buffer& total = sum->total;
      const bool stays_non_negative =
          before.is_non_negative(total) && non_negative_.contains(reduce->target) &&
          std::ranges::all_of(sum->scalings, [&](const Store* scaling) { return decays_.contains(scaling); });
      if (stays_non_negative) {
        after.assume_non_negative(total);
      } else if (!sum->scalings.empty() && is_float(total->dtype)) {
        schedule_.asides.push_back(
            {Remark::Kind::pipeline, inner.where(),
             fmt::format("{} crosses lanes in each iteration: scaled part by part, it could lose bits", total->name),
             "start it at 0, sum values that can't be negative, and scale it by exp(old_max - max) or by "
             "clamp(factor, 0, 1)"});
        return;
      }
      out.emplace_back(SplitSum{total, reduce->source, reduce->dim, false}, inner.where());
      joins.emplace_back(SplitSum{total, reduce->source, reduce->dim, true}, inner.where());
      FragmentReduce own = *reduce;
      own.within_thread = true;
      body.back() = {own, inner.where()};
    });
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
    return loop && any_stmt(loop->body, [](const Stmt& inner) { return inner.as<FragmentReduce>(); });
  });
  if (sums_in_loop) schedule.kernel.body = SumSplitter(schedule).split(schedule.kernel.body, {});
  return schedule;
}

}  // namespace tilejit::passes
