#include "compiler/analysis/loops.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {

using namespace ir;

namespace {

/// Turns the stores into atomic adds.
Block adding(const Block& stores) {
  return expand_stmts(stores, [](const Stmt& stmt, Block& out) {
    const auto* store = stmt.as<Store>();
    out.push_back(store ? Stmt(Atomic{Op::add, store->buffer, store->indices, store->value}, stmt.where()) : stmt);
  });
}

}  // namespace

Expr within_valid(const Region& region, const Position& position) {
  Expr within = boolean(true);
  auto next = position.begin();
  for (const Axis& axis : region.axes) {
    const Expr offset = axis.kept ? *next++ : integer(0);
    if (axis.valid) within = both(within, less(offset, axis.valid));
  }
  return within;
}

Parallel make_loop(std::string label, const std::vector<int>& shape,
                   const std::function<Block(const Position&)>& body) {
  Parallel loop{.extents = shape, .label = std::move(label)};
  Position position;
  for (const int extent : shape) {
    loop.vars.push_back(make_index(std::string(1, "ijlmnopq"[position.size() % 8]), extent));
    position.push_back(ref(loop.vars.back()));
  }
  loop.body = body(position);
  return loop;
}

Parallel assign_each(std::string label, const Region& target, const Location& where,
                     const std::function<Expr(const Position&)>& value) {
  return make_loop(std::move(label), shape_of(target), [&](const Position& at) {
    const Stmt store(Store{target.buffer, indices_at(target, at), cast(target.buffer->dtype, value(at))}, where);
    const Expr wanted = within_valid(target, at);
    return Block{is_true(wanted) ? store : Stmt(If{wanted, {store}, {}}, where)};
  });
}

Expr element(const Region& region, const Position& position) {
  return load(region.buffer, indices_at(region, position));
}

Copy plain_copy(const Region& source, const Region& target) {
  return {source, target, constant(target.buffer->dtype, 0)};
}

Parallel copy_loop(const Copy& copy, const Location& where) {
  // A load outside a global gives zero by itself.
  const bool pads_edges = copy.source.buffer->space == Space::global && !same(copy.pad, constant(copy.pad->dtype, 0));
  Parallel loop =
      assign_each((copy.adds ? "add " : "copy ") + describe(copy), copy.target, where, [&](const Position& at) {
        const Expr value = element(copy.source, at);
        Expr present = within_valid(copy.source, at);
        if (pads_edges) present = both(present, in_bounds(value->buffer, value->operands));
        return select(present, cast(copy.pad->dtype, value), copy.pad);
      });
  if (copy.adds) loop.body = adding(loop.body);
  loop.origin = copy;
  return loop;
}

Stmt whole_copy_loop(const Buffer& from, const Buffer& to, const layout::FragmentLayout& layout,
                     const Location& where) {
  Parallel loop = copy_loop(plain_copy(whole(from), whole(to)), where);
  loop.layout = layout;
  return {std::move(loop), where};
}

bool loads_tile(const Stmt& stmt) {
  const auto* copy = stmt.as<Copy>();
  return copy && copy->source.buffer->space == Space::global && copy->target.buffer->space == Space::shared;
}

std::string describe(const Copy& copy) { return copy.source.buffer->name + " to " + copy.target.buffer->name; }

}  // namespace tilejit::passes
