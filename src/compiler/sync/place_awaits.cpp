#include <map>

#include "compiler/analysis/in_flight.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// A wgmma that may still run, or the release of a slot that such a one reads.
struct Outstanding {
  Stmt stmt;
  int younger = 0;       ///< At least this many GEMMs have been issued since, on every path.
  bool carried = false;  ///< An earlier iteration issued it, if there was one.
  bool outside = false;  ///< It belongs to an enclosing block, which alone may settle it.
  Expr condition;        ///< If set, a release is owed only where this holds.

  const TensorGemm* gemm() const { return as_wgmma(stmt); }
  bool is(const Stmt& other) const { return &stmt.node() == &other.node(); }
  bool reads(const Buffer& tile) const {
    return gemm() && (gemm()->gemm.a.buffer == tile || gemm()->gemm.b.buffer == tile);
  }
};

/// The oldest come first.
using Flight = std::vector<Outstanding>;

/// Returns whether that changed anything.
bool join(Flight& flight, const Flight& other) {
  bool changed = false;
  for (const Outstanding& more : other) {
    const auto known = std::ranges::find_if(flight, [&](const Outstanding& own) { return own.is(more.stmt); });
    if (known == flight.end()) {
      flight.push_back(more);
      changed = true;
    } else if (more.younger < known->younger || (more.carried && !known->carried)) {
      known->younger = std::min(known->younger, more.younger);
      known->carried |= more.carried;
      changed = true;
    }
  }
  std::ranges::stable_sort(flight, std::greater{}, &Outstanding::younger);
  return changed;
}

/// Waits until all that pass the test are done, and makes the releases that are then due.
void await(Flight& flight, const std::function<bool(const Outstanding&)>& test, Block& out) {
  const auto youngest =
      std::find_if(flight.rbegin(), flight.rend(), [&](const Outstanding& one) { return !one.outside && test(one); });
  if (youngest == flight.rend()) return;
  const int pending = youngest->younger;
  const auto rest = std::ranges::stable_partition(
      flight, [&](const Outstanding& one) { return !one.outside && one.younger >= pending; });
  const Flight done(flight.begin(), rest.begin());
  flight.erase(flight.begin(), rest.begin());

  Effects running;
  for (const Outstanding& one : flight) {
    if (one.gemm()) add_effects(one.stmt, running);
  }
  BufferSet freed;
  Location where = done.front().stmt.where();
  for (const Outstanding& one : done) {
    if (!one.gemm()) continue;
    where = one.stmt.where();
    const Gemm& gemm = one.gemm()->gemm;
    for (const Buffer& buffer : {gemm.a.buffer, gemm.b.buffer, gemm.c.buffer}) {
      if (!running.touched.contains(buffer)) freed.insert(buffer);
    }
  }
  out.emplace_back(GemmWait{pending, {freed.begin(), freed.end()}}, where);

  for (auto one = done.begin(); one != done.end();) {
    const Expr condition = one->condition;
    Block releases;
    for (; one != done.end() && one->condition == condition; ++one) {
      if (!one->gemm()) releases.push_back(one->stmt);
    }
    if (!condition || is_true(condition)) {
      out.insert(out.end(), releases.begin(), releases.end());
    } else if (condition->op == Op::load) {
      const Var is_owed = make_var("is_owed", DType::boolean);
      releases.emplace_back(Store{condition->buffer, {}, boolean(false)}, where);
      out.insert(out.end(), {{Let{is_owed, condition}, where}, {If{ref(is_owed), releases, {}}, where}});
    } else {
      out.emplace_back(If{condition, releases, {}}, where);
    }
  }
}

void await_all(Flight& flight, Block& out) {
  await(
      flight, [](const Outstanding& /*one*/) { return true; }, out);
}

/// How many of the block's operations must wait for the GEMM.
int count_awaiting(const Block& block, const TensorGemm& gemm) {
  int count = 0;
  for_each_operation(block, [&](const Stmt& stmt) {
    count += static_cast<int>(publishes_all(stmt) || awaited_buffer(stmt, effects_of(stmt), gemm));
  });
  return count;
}

class AwaitPlacer {
 public:
  Block run(const Block& body) {
    Flight flight;
    Block out = place(body, flight, nullptr);
    await_all(flight, out);
    out.insert(out.begin(), cleared_flags_.begin(), cleared_flags_.end());
    return out;
  }

 private:
  /// `loop` is the innermost one around the block.
  Block place(const Block& block, Flight& flight, const For* loop) {
    const auto has_waits = [](const Stmt& stmt) {
      return as_wgmma(stmt) || (stmt.as<ChannelWait>() && !channel_of(stmt)->written_by_role);
    };
    Block out;
    for (const Stmt& stmt : block) {
      if ((stmt.as<For>() || stmt.as<If>()) && any_stmt({stmt}, has_waits)) {
        place_nested(stmt, flight, loop, out);
      } else if (stmt.as<ChannelRelease>()) {
        place_release(stmt, flight, out);
      } else {
        place_operation(stmt, flight, out);
      }
    }
    return out;
  }

  static void place_operation(const Stmt& stmt, Flight& flight, Block& out) {
    if (!flight.empty()) {
      const Effects effects = effects_of(stmt);
      const bool awaits_all = publishes_all(stmt);
      await(
          flight,
          [&](const Outstanding& one) {
            return awaits_all || (one.gemm() && awaited_buffer(stmt, effects, *one.gemm()));
          },
          out);
    }
    out.push_back(stmt);
    const TensorGemm* issued = as_wgmma(stmt);
    if (!issued) return;
    for (Outstanding& one : flight) ++one.younger;
    flight.push_back({stmt});
    // The tensor cores have new work, so the last iteration's slots can go back to the producer. A GEMM that promotes
    // has waited for everything by now.
    await(
        flight, [&](const Outstanding& one) { return one.carried || issued->gemm.promotes; }, out);
  }

  static void place_release(const Stmt& stmt, Flight& flight, Block& out) {
    const Channel& channel = stmt.as<ChannelRelease>()->channel;
    const auto reads_slot = [&](const Outstanding& one) {
      return std::ranges::any_of(channel->tiles, [&](const Buffer& tile) { return one.reads(tile); });
    };
    // A channel is owed one release at most.
    await(
        flight, [&](const Outstanding& one) { return one.is(stmt) || (channel->written_by_role && reads_slot(one)); },
        out);
    const auto reader = std::find_if(flight.rbegin(), flight.rend(), reads_slot);
    if (reader == flight.rend()) return out.push_back(stmt);
    const int younger = reader->younger;
    flight.insert(std::ranges::find_if(flight, [&](const Outstanding& one) { return one.younger < younger; }),
                  {stmt, younger});
  }

  void place_nested(const Stmt& stmt, Flight& flight, const For* loop, Block& out) {
    const auto is_inside = [&](const Outstanding& one) {
      return any_stmt({stmt}, [&](const Stmt& inner) { return one.is(inner); });
    };
    // Waits stay unconditional where they can, and out of loops that would repeat them.
    await(
        flight,
        [&](const Outstanding& one) {
          return !is_inside(one) && (stmt.as<For>() || (one.gemm() && count_awaiting({stmt}, *one.gemm()) > 0));
        },
        out);
    const bool runs_on = loop && may_run_on(stmt, *loop);
    if (stmt.as<For>()) return place_loop(stmt, flight, runs_on, out);

    const Flight before = flight;
    for (Outstanding& one : flight) one.outside |= !is_inside(one);
    const auto place_branch = [&](const Block& body, Flight& own) {
      Block placed = place(body, own, loop);
      runs_on&& may_all_outlast(own, *loop) ? leave_block(own, placed) : await_all(own, placed);
      return placed;
    };
    Flight otherwise = flight;
    const If& branch = *stmt.as<If>();
    out.emplace_back(
        If{branch.condition, place_branch(branch.then_body, flight), place_branch(branch.else_body, otherwise)},
        stmt.where());
    join(flight, otherwise);
    for (Outstanding& one : flight) {
      one.outside =
          std::ranges::any_of(before, [&](const Outstanding& old) { return old.outside && old.is(one.stmt); });
    }
  }

  /// Whether the GEMMs of a branch or an inner loop can stay in flight until `loop` comes round to it again.
  static bool may_run_on(const Stmt& nested, const For& loop) {
    return !any_stmt({nested}, [&](const Stmt& stmt) {
      const TensorGemm* gemm = as_wgmma(stmt);
      // NVRTC may peel the inner loop's first iteration, which then surely clears the sums.
      if (gemm && !is_false(gemm->gemm.clear) && !uses(gemm->gemm.clear, loop.var)) return true;
      return stmt.as<ChannelSkip>() ||  // another team needs the slots meanwhile
             (gemm && count_awaiting(loop.body, *gemm) > count_awaiting({nested}, *gemm));
    });
  }

  static bool may_all_outlast(const Flight& flight, const For& loop) {
    return std::ranges::all_of(flight, [&](const Outstanding& one) {
      return one.outside || !one.gemm() || may_outlast_iteration(*one.gemm(), loop.body);
    });
  }

  static void await_if_short_of_slots(Flight& flight, Block& out) {
    await(
        flight,
        [](const Outstanding& one) { return !one.gemm() && !may_outlast_block(*one.stmt.as<ChannelRelease>()); }, out);
  }

  /// Paths join here, so a flag records which releases this one owes.
  void leave_block(Flight& flight, Block& out) {
    await_if_short_of_slots(flight, out);
    for (Outstanding& one : flight) {
      if (one.gemm() || one.outside || one.condition) continue;
      const Location& where = one.stmt.where();
      Expr& flag = flags_[&one.stmt.node()];
      if (!flag) {
        flag = load(
            make_buffer("owes_" + one.stmt.as<ChannelRelease>()->channel->name, DType::boolean, Space::local, {}), {});
        cleared_flags_.emplace_back(Store{flag->buffer, {}, boolean(false)}, where);
      }
      out.emplace_back(Store{flag->buffer, {}, boolean(true)}, where);
      one.condition = flag;
    }
  }

  /// Waiting for GEMMs that were never issued does no harm, so the first iteration differs only in its releases.
  void place_loop(const Stmt& stmt, Flight& flight, bool runs_on, Block& out) {
    const For& original = *stmt.as<For>();
    // Otherwise every iteration ends owing the same releases.
    const bool needs_flags = runs_on || std::ranges::any_of(original.body, [](const Stmt& inner) {
                               return !as_wgmma(inner) && any_stmt({inner}, as_wgmma);
                             });
    const Expr is_repeat = less(original.start, ref(original.var));
    For loop = original;
    // Starting from the last visit's fixed point keeps nested loops from costing exponential time.
    Flight& settled = fixed_points_[&original];
    for (Outstanding& one : settled) {
      if (one.condition && one.condition->op != Op::load) one.condition = is_repeat;
    }
    join(flight, settled);
    for (bool grew = true; grew;) {
      Flight after = flight;
      loop.body = place(original.body, after, &original);
      if (!may_all_outlast(after, original)) await_all(after, loop.body);
      needs_flags ? leave_block(after, loop.body) : await_if_short_of_slots(after, loop.body);
      std::erase_if(after, [](const Outstanding& one) { return one.outside; });
      for (Outstanding& one : after) {
        one.carried = true;
        if (!one.gemm() && !one.condition) one.condition = is_repeat;
      }
      grew = join(flight, after);
      join(settled, after);
    }
    out.emplace_back(std::move(loop), stmt.where());
    if (runs_on) return;
    const Expr has_run = less(original.start, original.stop);
    bool is_tested = as_integer(simplify(has_run)).has_value();
    for (Outstanding& one : flight) {
      if (one.condition != is_repeat) continue;
      one.condition = has_run;
      is_tested = true;
    }
    const auto at = std::ssize(out) - 1;
    await_all(flight, out);
    if (is_tested || std::ssize(out) == at + 1) return;
    // ptxas serializes the loop's wgmmas (C7515) if the path around it meets their wait, and no such test follows.
    const Stmt guarded(If{has_run, {out.begin() + at, out.end()}, {}}, stmt.where());
    out.erase(out.begin() + at, out.end());
    out.push_back(guarded);
  }

  std::map<const For*, Flight> fixed_points_;
  std::map<const StmtNode*, Expr> flags_;  ///< For each release, a load of its flag.
  Block cleared_flags_;
};

}  // namespace

Schedule place_awaits(Schedule schedule) {
  schedule.kernel.body = AwaitPlacer().run(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
