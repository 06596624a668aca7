#include "compiler/ir/effects.hpp"

#include "base/math.hpp"
#include "base/overloaded.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::ir {
namespace {

void add_own_effects(const Stmt& stmt, Effects& effects) {
  const auto add = [&](const Buffer& buffer, Use use) {
    if (reads(use)) effects.reads.insert(buffer);
    if (writes(use)) effects.writes.insert(buffer);
    effects.touched.insert(buffer);
  };
  for_each_expr(stmt, [&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) {
      if (node->op == Op::load) add(node->buffer, Use::read);
    });
  });
  for_each_operand(
      stmt, Overloaded{add, [&](const Region& region, Use use) { add(region.buffer, use); },
                       [&](const Buffer& buffer, const std::vector<Expr>& /*indices*/, Use use) { add(buffer, use); }});
}

bool loop_overwrites(const Parallel& loop, const Buffer& tile) {
  return std::ranges::any_of(loop.body, [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    return store && store->buffer == tile && plain_dims({tile, store->indices}, loop);
  });
}

}  // namespace

bool runs_in_one_thread(const Stmt& stmt) {
  const auto* store = stmt.as<Store>();
  return store ? is_memory(store->buffer) : stmt.as<Atomic>() || stmt.as<Print>();
}

Effects effects_of(const Block& block) {
  Effects effects;
  for_each_stmt(block, [&](const Stmt& stmt) { add_own_effects(stmt, effects); });
  return effects;
}

void add_effects(const Stmt& stmt, Effects& effects) {
  for_each_stmt({stmt}, [&](const Stmt& nested) { add_own_effects(nested, effects); });
}

Effects effects_of(const Stmt& stmt) { return effects_of(Block{stmt}); }

Effects own_effects_of(const Stmt& stmt) {
  return effects_of(map_blocks(stmt, [](const Block&) { return Block{}; }));
}

Ordering hand_overs_in(const Block& block) {
  Ordering all;
  for_each_stmt(block, [&](const Stmt& stmt) {
    if (const auto* atomic = stmt.as<Atomic>())
      all = {all.acquires || atomic->order.acquires, all.releases || atomic->order.releases};
  });
  return all;
}

bool meets_other_roles(const Stmt& stmt) {
  return publishes_all(stmt) || any_stmt({stmt}, [](const Stmt& inner) {
           const Channel channel = channel_of(inner);
           return channel && channel->written_by_role;
         });
}

bool publishes_all(const Stmt& stmt) {
  return any_stmt({stmt}, [](const Stmt& inner) {
    if (const auto* barrier = inner.as<Barrier>()) return barrier->roles_threads > 0;
    return inner.as<ChannelCommit>() && channel_of(inner)->kind == ChannelKind::event;
  });
}

bool has_generic_access(const Block& block, const Buffer& tile) {
  bool found = false;
  for_each_operation(block, [&](const Stmt& stmt) {
    found |= !as_wgmma(stmt) && !channel_of(stmt) && effects_of(stmt).touched.contains(tile);
  });
  return found;
}

bool overwrites(const Stmt& stmt, const Buffer& tile) {
  const auto fills = [&](const auto* node) {
    return node && node->copy.target.buffer == tile && is_whole(node->copy.target);
  };
  const auto is_scratch_of = [&](const auto* node) { return node && node->scratch == tile; };
  const auto* loop = stmt.as<Parallel>();
  const auto* claim = stmt.as<Claim>();
  const bool writes_all = (loop && loop_overwrites(*loop, tile)) || fills(stmt.as<AsyncCopy>()) ||
                          fills(stmt.as<MatrixStore>()) || is_scratch_of(stmt.as<BulkStore>()) ||
                          is_scratch_of(stmt.as<FragmentReduce>()) || (claim && claim->discards && claim->tile == tile);
  return writes_all && !effects_of(stmt).reads.contains(tile);
}

std::vector<ElementAccess> element_accesses(const Block& block) {
  std::vector<ElementAccess> accesses;
  for_each_stmt(block, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) {
      for_each_node(expr, [&](const Expr& node) {
        if (node->op == Op::load) accesses.push_back({node->buffer, node->operands});
      });
    });
    for_each_operand(stmt, [&](const Buffer& buffer, const std::vector<Expr>& indices, Use use) {
      accesses.push_back({buffer, indices, writes(use), stmt.as<Atomic>()});
    });
  });
  return accesses;
}

std::optional<std::vector<int>> plain_dims(const ElementAccess& access, const Parallel& loop) {
  std::vector<int> dims;
  for (std::size_t dim = 0; dim < access.indices.size(); ++dim) {
    const Expr index = simplify(access.indices[dim]);
    const auto extent = as_integer(access.buffer->shape[dim]);
    if (extent == 1 && as_integer(index) == 0) {
      dims.push_back(-1);
      continue;
    }
    const int loop_dim = static_cast<int>(std::ranges::find(loop.vars, index->var) - loop.vars.begin());
    if (loop_dim == count_of(loop.vars) || extent != loop.extents[loop_dim] ||
        std::ranges::count(dims, loop_dim) != 0) {
      return std::nullopt;
    }
    dims.push_back(loop_dim);
  }
  return dims;
}

bool is_one_to_one(const ElementAccess& access, const Parallel& loop) {
  return plain_dims(access, loop) && product(tile_shape(access.buffer)) == product(loop.extents);
}

}  // namespace tilejit::ir
