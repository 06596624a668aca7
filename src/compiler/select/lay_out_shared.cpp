#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

layout::SharedLayout layout_for(const Buffer& tile, bool feeds_tensor_cores, const std::vector<Schedule>& roles,
                                const Kernel& kernel) {
  const std::vector<int> shape = tile_shape(tile);
  const int element_bytes = size_of(tile->dtype);
  const layout::SharedLayout plain = layout::row_major(shape, element_bytes);
  const int widest = layout::widest_panel(shape, element_bytes);
  // Narrow panels cost TMA a box each, so only tensor cores get more than one of them.
  int panel = feeds_tensor_cores || widest == 128 || widest == plain.row_bytes() ? widest : 0;
  for (const Schedule& role : roles) {
    if (role.widest_panels.contains(tile)) panel = std::min(panel, role.widest_panels.at(tile));
  }
  for (const Annotation& annotation : kernel.annotations) {
    if (annotation.tile != tile) continue;
    if (const auto* given = std::get_if<layout::SharedLayout>(&annotation.layout)) return *given;
    const int swizzle = std::get<int>(annotation.layout);
    if (swizzle > widest) {
      fail_at(annotation.where,
              "a {}-byte swizzle needs rows of a multiple of {} bytes, in multiples of 8; {} has {} of {} bytes.",
              swizzle, swizzle, tile->name, plain.rows(), plain.row_bytes());
    }
    panel = swizzle == 0 && feeds_tensor_cores ? 16 : swizzle;
  }
  return panel == 0 ? plain : layout::paneled(shape, element_bytes, panel);
}

}  // namespace

void lay_out_shared(std::vector<Schedule>& roles) {
  BufferSet operands;
  for (const Schedule& role : roles) {
    for_each_stmt(role.kernel.body, [&](const Stmt& stmt) {
      if (const auto* product = stmt.as<TensorGemm>()) {
        operands.insert(product->gemm.a.buffer);
        operands.insert(product->gemm.b.buffer);
      }
    });
  }
  for (Schedule& role : roles) {
    for (const Buffer& tile : effects_of(role.kernel.body).touched) {
      if (tile->space == Space::shared)
        role.shared_layouts[tile] = layout_for(tile, operands.contains(tile), roles, role.kernel);
    }
  }
}

}  // namespace tilejit::passes
