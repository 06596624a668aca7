#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/ownership.hpp"
#include "compiler/analysis/sweeps.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool is_collective(const Stmt& stmt) {
  return !(stmt.as<Let>() || stmt.as<Store>() || stmt.as<Atomic>() || stmt.as<Print>() || stmt.as<For>() ||
           stmt.as<If>());
}

/// Replicas that write registers must all run, but only one of them may touch memory that the loop updates.
bool replicas_would_race(const Parallel& loop) {
  if (layout::replica_count(loop.layout.value()) == 1) return false;
  const std::vector<ElementAccess> accesses = element_accesses(loop.body);
  const Effects effects = effects_of(loop.body);
  return std::ranges::any_of(accesses, [&](const ElementAccess& access) {
    if (access.atomic) return access.atomic->previous != nullptr;
    return !access.write && is_memory(access.buffer) && effects.writes.contains(access.buffer);
  });
}

class Stager {
 public:
  explicit Stager(Schedule& schedule) : schedule_(schedule) {}

  Block stage(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (stmt.as<Parallel>()) {
        const Stmt loop = left_to_holders(stmt).value_or(stmt);
        const Stmt rest = after_shuffles(loop, out);
        stage_around(rest, conflicts_in_loop(*rest.as<Parallel>()), out);
      } else if (any_stmt({stmt}, is_collective)) {
        out.push_back(map_blocks(stmt, [&](const Block& nested) { return stage(nested); }));
      } else {
        // Scalar code is one iteration that every thread runs.
        const layout::FragmentLayout everywhere{{}, {{schedule_.kernel.threads, layout::replicated, 0}}, {}};
        stage_around(stmt, misplaced_in({.body = {stmt}, .layout = everywhere}), out);
      }
    }
    return out;
  }

 private:
  BufferSet misplaced_in(const Parallel& loop) const {
    BufferSet misplaced;
    for (const ElementAccess& access : element_accesses(loop.body)) {
      if (access.buffer->space != Space::fragment || misplaced.contains(access.buffer)) continue;
      if (!is_in_registers(access, loop, schedule_.fragment_layouts.at(access.buffer))) misplaced.insert(access.buffer);
    }
    return misplaced;
  }

  BufferSet conflicts_in_loop(const Parallel& loop) const {
    BufferSet conflicts = misplaced_in(loop);
    const Effects effects = effects_of(loop.body);
    const bool stages_an_update = std::ranges::any_of(conflicts, [&](const Buffer& fragment) {
      return effects.reads.contains(fragment) && effects.writes.contains(fragment);
    });
    if (replicas_would_race(loop) || (stages_an_update && layout::replica_count(loop.layout.value()) > 1)) {
      for (const Buffer& buffer : effects.writes) {
        if (buffer->space == Space::fragment) conflicts.insert(buffer);
      }
    }
    return conflicts;
  }

  /// A loop over a slice of its one fragment becomes a loop over all of that, under a guard.
  std::optional<Stmt> left_to_holders(const Stmt& stmt) const {
    const Parallel& loop = *stmt.as<Parallel>();
    if (misplaced_in(loop).empty()) return std::nullopt;
    std::vector<ElementAccess> accesses = element_accesses(loop.body);
    std::erase_if(accesses, [](const ElementAccess& access) { return access.buffer->space != Space::fragment; });
    const ElementAccess& first = accesses.front();
    const auto is_first = [&](const ElementAccess& access) {
      return access.buffer == first.buffer && std::ranges::equal(access.indices, first.indices, same);
    };
    const std::vector<Var> inner = vars_bound_in(loop.body);
    const auto is_unsettled = [&](const Expr& node) {
      return node->buffer || std::ranges::count(inner, node->var) > 0;
    };
    if (!std::ranges::all_of(accesses, is_first) ||
        std::ranges::any_of(first.indices, [&](const Expr& index) { return any_node(index, is_unsettled); }))
      return std::nullopt;
    const std::optional<Sweep> slice = Sweep::of(first, loop);
    if (!slice) return std::nullopt;

    const std::vector<Var> order = slice->order();
    Parallel wide = make_loop(loop.label, tile_shape(first.buffer), [&](const Position& at) {
      Expr is_within = boolean(true);
      Block body;
      auto var = order.begin();
      for (std::size_t dim = 0; dim < at.size(); ++dim) {
        const Axis& axis = slice->region.axes[dim];
        const Expr offset = simplify(at[dim] - axis.start);
        is_within = simplify(both(is_within, both(less_equal(integer(0), offset), less(offset, integer(axis.size)))));
        if (axis.kept) body.emplace_back(Let{*var++, offset}, stmt.where());
      }
      for (const Var& pinned : loop.vars) {
        if (std::ranges::count(order, pinned) == 0) body.emplace_back(Let{pinned, integer(0)}, stmt.where());
      }
      std::ranges::copy(with_element(loop.body, first.buffer, at), std::back_inserter(body));
      return Block{{If{is_within, std::move(body), {}}, stmt.where()}};
    });
    wide.layout = schedule_.fragment_layouts.at(first.buffer);
    return conflicts_in_loop(wide).empty() ? std::optional(Stmt(std::move(wide), stmt.where())) : std::nullopt;
  }

  /// Has every access to the fragment go to one element.
  static Block with_element(const Block& block, const Buffer& fragment, const Position& at) {
    const auto moved = [&](const Expr& node) { return node->buffer == fragment ? load(fragment, at) : node; };
    return expand_stmts(map_all_exprs(block, [&](const Expr& expr) { return rewrite(expr, moved); }), [&](const Stmt&
                                                                                                              stmt,
                                                                                                          Block& out) {
      const auto* store = stmt.as<Store>();
      out.push_back(store && store->buffer == fragment ? Stmt(Store{fragment, at, store->value}, stmt.where()) : stmt);
    });
  }

  /// Fetches, ahead of the loop, the elements that other lanes hold of the fragments that it only reads.
  Stmt after_shuffles(Stmt stmt, Block& out) {
    const Parallel loop = *stmt.as<Parallel>();
    const BufferSet written = effects_of(loop.body).writes;
    Position at;
    for (const Var& var : loop.vars) at.push_back(ref(var));
    for (const Buffer& fragment : misplaced_in(loop)) {
      const layout::FragmentLayout& held = schedule_.fragment_layouts.at(fragment);
      std::vector<Expr> reads;
      bool can_shuffle = !written.contains(fragment);
      for (const ElementAccess& access : element_accesses(loop.body)) {
        if (!can_shuffle || access.buffer != fragment || is_in_registers(access, loop, held)) continue;
        const Expr read = load(fragment, access.indices);
        if (std::ranges::any_of(reads, [&](const Expr& other) { return same(other, read); })) continue;
        can_shuffle = plan_shuffles(access, loop, held).has_value();
        reads.push_back(read);
      }
      for (const Expr& read : can_shuffle ? reads : std::vector<Expr>()) {
        const Buffer fetched =
            make_buffer(fragment->name + "_shuffled", fragment->dtype, Space::fragment, loop.extents, stmt.where());
        schedule_.fragment_layouts[fetched] = loop.layout.value();
        const Parallel shuffle{.vars = loop.vars,
                               .extents = loop.extents,
                               .body = {{Store{fetched, at, read}, stmt.where()}},
                               .label = "shuffle " + fragment->name,
                               .layout = loop.layout,
                               .shuffles = true};
        out.push_back(with_fresh_vars({{shuffle, stmt.where()}}).front());
        const auto replace = [&](const Expr& node) { return same(node, read) ? load(fetched, at) : node; };
        stmt = map_all_exprs({stmt}, [&](const Expr& expr) { return rewrite(expr, replace); }).front();
      }
    }
    return stmt;
  }

  void stage_around(const Stmt& original, const BufferSet& fragments, Block& out) {
    const Location& where = original.where();
    Block staged{original};
    Block afterwards;
    for (const Buffer& fragment : fragments) {
      const Buffer tile =
          make_buffer(fragment->name + "_staged", fragment->dtype, Space::shared, tile_shape(fragment), where);
      const layout::FragmentLayout& layout = schedule_.fragment_layouts.at(fragment);
      if (!overwrites(original, fragment)) out.push_back(whole_copy_loop(fragment, tile, layout, where));
      if (effects_of(original).writes.contains(fragment))
        afterwards.push_back(whole_copy_loop(tile, fragment, layout, where));
      staged = redirect(staged, fragment, tile);
      Remark remark{Remark::Kind::staging, where,
                    fmt::format("{} passes through shared memory here, since threads use elements that others hold",
                                fragment->name)};
      if (fragment->is_users_tile) {
        remark.remedy = fmt::format(
            "index {} by the plain indices of a Parallel loop, beside fragments of its own layout; or make it a shared "
            "tile",
            fragment->name);
      }
      (fragment->is_users_tile ? schedule_.remarks : schedule_.asides).push_back(std::move(remark));
    }
    out.push_back(staged.front());
    out.insert(out.end(), afterwards.begin(), afterwards.end());
  }

  Schedule& schedule_;
};

}  // namespace

Schedule stage_conflicts(Schedule schedule) {
  schedule.kernel.body = Stager(schedule).stage(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
