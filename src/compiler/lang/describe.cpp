#include "compiler/lang/describe.hpp"

#include <fmt/format.h>

#include "compiler/ir/print.hpp"

namespace tilejit::lang {

std::string describe(const std::vector<int>& shape) {
  return shape.empty() ? "one element" : fmt::format("{}", fmt::join(shape, "x"));
}

std::string describe(const ir::Buffer& buffer) {
  std::vector<std::string> extents;
  for (const ir::Expr& extent : buffer->shape) extents.push_back(ir::to_string(extent));
  return fmt::format("{} ({}{}{}, {})", buffer->name, fmt::join(extents, "x"), extents.empty() ? "" : " ",
                     buffer->dtype, to_string(buffer->where));
}

}  // namespace tilejit::lang
