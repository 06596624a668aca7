#include "ir/effects.hpp"

#include "ir/simplify.hpp"
#include "ir/walk.hpp"
#include "support/math.hpp"
#include "support/overloaded.hpp"

namespace tilejit::ir {
namespace {

void add_own_effects(const Stmt& stmt, Effects& effects) {
  const auto read = [&](const Buffer& buffer) { effects.reads.insert(buffer), effects.touched.insert(buffer); };
  const auto write = [&](const Buffer& buffer) { effects.writes.insert(buffer), effects.touched.insert(buffer); };
  const auto move = [&](const auto& node) { read(node.source.buffer), write(node.target.buffer); };
  const auto multiply = [&](const Gemm& gemm) {
    read(gemm.a.buffer), read(gemm.b.buffer), write(gemm.c.buffer);
    if (as_integer(gemm.clear) != 1) read(gemm.c.buffer);
  };
  for_each_expr(stmt, [&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) {
      if (node->op == Op::load) read(node->buffer);
    });
  });
  std::visit(Overloaded{
                 [&](const Store& store) { write(store.buffer); },
                 [&](const Atomic& atomic) { read(atomic.buffer), write(atomic.buffer); },
                 [&](const Copy& copy) { move(copy); },
                 [&](const Scan& scan) { move(scan); },
                 [&](const Reduce& reduce) {
                   move(reduce);
                   if (!reduce.clear) read(reduce.target.buffer);
                 },
                 [&](const Gemm& gemm) { multiply(gemm); },
                 [&](const TensorGemm& product) { multiply(product.gemm); },
                 [&](const GemmWait& wait) { std::ranges::for_each(wait.retired, read); },
                 [&](const FragmentReduce& reduce) {
                   read(reduce.source), write(reduce.target);
                   if (reduce.scratch) write(reduce.scratch);
                 },
                 [&](const ClusterReduce& reduce) {
                   read(reduce.values), write(reduce.values), write(reduce.inbox), read(reduce.barriers),
                       write(reduce.round);
                 },
                 [&](const AsyncCopy& async) { move(async.copy); },
                 [&](const MatrixStore& store) { move(store.copy); },
                 [&](const BulkStore& store) {
                   move(store.copy);
                   if (store.scratch) write(store.scratch);
                 },
                 [&](const SplitSum& sum) { read(sum.total), write(sum.total); },
                 [&](const Claim& claim) { write(claim.tile); },
                 [&](const RingLoad& load) { std::ranges::for_each(load.copies, move); },
                 [&](const RingRelease& release) { std::ranges::for_each(release.ring->tiles, read); },
                 [](const auto&) {},
             },
             stmt.node());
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

Ordering hand_overs_in(const Block& block) {
  Ordering all;
  for_each_stmt(block, [&](const Stmt& stmt) {
    if (const auto* atomic = stmt.as<Atomic>())
      all = {all.acquires || atomic->order.acquires, all.releases || atomic->order.releases};
  });
  return all;
}

bool overwrites(const Stmt& stmt, const Buffer& tile) {
  const auto fills = [&](const Copy& copy) { return copy.target.buffer == tile && is_whole(copy.target); };
  const bool writes_all = std::visit(Overloaded{
                                         [&](const Parallel& loop) { return loop_overwrites(loop, tile); },
                                         [&](const AsyncCopy& async) { return fills(async.copy); },
                                         [&](const MatrixStore& store) { return fills(store.copy); },
                                         [&](const BulkStore& store) { return store.scratch == tile; },
                                         [&](const FragmentReduce& reduce) { return reduce.scratch == tile; },
                                         [&](const Claim& claim) { return claim.discards && claim.tile == tile; },
                                         [](const auto&) { return false; },
                                     },
                                     stmt.node());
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
    if (const auto* store = stmt.as<Store>()) accesses.push_back({store->buffer, store->indices, true});
    if (const auto* atomic = stmt.as<Atomic>()) accesses.push_back({atomic->buffer, atomic->indices, true, atomic});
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
