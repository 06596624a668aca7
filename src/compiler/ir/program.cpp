#include "compiler/ir/program.hpp"

#include <algorithm>
#include "compiler/ir/arithmetic.hpp"

namespace tilejit::ir {

Stmt::Stmt(StmtNode node, Location where) : node_(std::make_shared<const StmtNode>(std::move(node))), where_(where) {}

ScanStep::ScanStep(const Expr& index, int extent, int span, bool reverse) {
  const Expr nearest = index / (2 * span) * (2 * span) + (reverse ? span : span - 1);
  takes = simplify(both(equal(index / span % 2, integer(reverse ? 0 : 1)), less(nearest, integer(extent))));
  partner = simplify(minimum(nearest, integer(extent - 1)));
}

const TensorGemm* as_wgmma(const Stmt& stmt) {
  const auto* product = stmt.as<TensorGemm>();
  return product && product->wgmma_width > 0 ? product : nullptr;
}

Channel channel_of(const Stmt& stmt) {
  return std::visit(Overloaded{[]<ChannelOperation Node>(const Node& node) { return node.channel; },
                               []<class Node>(const Node& /*other*/) { return Channel(); }},
                    stmt.node());
}

bool writes_channel(const Stmt& stmt) { return stmt.as<ChannelAcquire>() || stmt.as<ChannelCommit>(); }

bool has_valid(const Region& region) {
  return std::ranges::any_of(region.axes, [](const Axis& axis) { return axis.valid != nullptr; });
}

Region whole(const Buffer& buffer) {
  Region region{buffer, {}};
  for (const int extent : tile_shape(buffer)) region.axes.push_back({.start = integer(0), .size = extent});
  return region;
}

bool is_whole(const Region& region) {
  for (std::size_t dim = 0; dim < region.axes.size(); ++dim) {
    const Axis& axis = region.axes[dim];
    if (axis.valid || as_integer(axis.start) != 0 || as_integer(region.buffer->shape[dim]) != axis.size) return false;
  }
  return true;
}

std::vector<int> shape_of(const Region& region) {
  std::vector<int> shape;
  for (const Axis& axis : region.axes) {
    if (axis.kept) shape.push_back(axis.size);
  }
  return shape;
}

std::vector<Expr> indices_at(const Region& region, const std::vector<Expr>& position) {
  std::vector<Expr> indices;
  auto next = position.begin();
  for (const Axis& axis : region.axes) {
    if (!axis.kept) {
      indices.push_back(axis.start);
    } else {
      indices.push_back(as_integer(axis.start) == 0 ? *next : ir::apply(Op::add, {axis.start, *next}));
      ++next;
    }
  }
  return indices;
}

std::vector<Buffer> arguments_of(const Program& program) {
  std::vector<Buffer> arguments(program.parameters.size());
  std::ranges::transform(program.parameters, arguments.begin(), &Parameter::tensor);
  arguments.insert(arguments.end(), program.workspaces.begin(), program.workspaces.end());
  return arguments;
}

}  // namespace tilejit::ir
