#include "rows/coefficients.hpp"

#include <algorithm>

namespace tilejit::kernels {

Coefficients::Coefficients(const RowPlan& plan, const std::vector<std::optional<T::Tensor>>& vectors)
    : plan_(plan), sources_(vectors.begin(), vectors.end()) {
  if (!plan.is_widened() || std::ranges::none_of(vectors, &std::optional<T::Tensor>::has_value)) return;
  // A copy has room before it for the earliest start, and reaches as far as the pieces do.
  constexpr int width = 1024;
  const int parts = T::ceildiv(plan.boundary + plan.pieces() * plan.width(), width);
  for (std::optional<T::Buffer>& source : sources_) {
    if (source) source.emplace(T::alloc_global({plan.vector, parts * width}, plan.weight_dtype, "shifted"));
  }
  for (auto [part, shift] : T::Kernel(parts, plan.vector, {.early_start = true})) {
    for (auto j : T::Parallel(width)) {
      const auto place = part * width + j;
      for (std::size_t number = 0; number < vectors.size(); ++number) {
        if (vectors[number])
          sources_[number].value()(shift, place) = vectors[number].value()(place - plan.boundary - shift);
      }
    }
  }
}

Coefficients::Reader Coefficients::at(const T::Expr& start, const T::Expr& column) const {
  return [this, start, column](std::size_t number, const T::Expr& /*i*/, const T::Expr& j) -> T::Expr {
    const T::Buffer& source = sources_.at(number).value();
    if (!plan_.is_widened()) return source(column + j);
    const auto whole_accesses = -start / plan_.vector * plan_.vector;
    return source(-start % plan_.vector, column + j - start - whole_accesses + plan_.boundary);
  };
}

Coefficients::Reader Coefficients::load(const RowPlan& part, const T::Expr& start, const T::Expr& column) const {
  const Reader read = at(start, column);
  std::vector<std::optional<T::Tile>> tiles(sources_.size());
  for (std::size_t number = 0; number < tiles.size(); ++number) {
    if (!sources_[number]) continue;
    const T::Tile& tile = tiles[number].emplace(alloc_piece(part, "coefficients", plan_.weight_dtype));
    for (auto [i, j] : T::Parallel(part.rows, part.width())) tile(i, j) = read(number, i, j);
  }
  return [tiles](std::size_t number, const T::Expr& i, const T::Expr& j) -> T::Expr {
    return tiles.at(number).value()(i, j);
  };
}

}  // namespace tilejit::kernels
