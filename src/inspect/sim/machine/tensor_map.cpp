#include "inspect/sim/machine/tensor_map.hpp"

#include "base/math.hpp"

namespace tilejit::sim {

TensorMap::TensorMap(const TensorMapRecipe& recipe, Argument& argument) : recipe_(&recipe), argument_(&argument) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) fail("a tensor map of {} can't be encoded: {}.", argument.name, rule);
  };
  const std::size_t rank = argument.shape.size();
  require(rank >= 1 && rank <= 5, "the rank must be 1 to 5");
  require(recipe.box.size() == rank, "the box must have the tensor's rank");
  require(recipe.element_bytes == size_of(argument.dtype), "the element size must be the tensor's");
  require(reinterpret_cast<std::uintptr_t>(argument.data) % chunk_bytes == 0, "the base must be aligned to 16 bytes");
  require(argument.strides.back() == 1, "the last stride must be 1");
  for (std::size_t dim = 0; dim < rank; ++dim) {
    const std::int64_t stride = argument.strides[dim] * recipe.element_bytes;
    require(argument.shape[dim] >= 1 && argument.shape[dim] <= std::int64_t{1} << 32, "extents must be 1 to 2^32");
    require(dim + 1 == rank || (stride > 0 && stride < std::int64_t{1} << 40 && stride % chunk_bytes == 0),
            "outer strides must be positive multiples of 16 bytes, below 2^40");
    require(recipe.box[dim] >= 1 && recipe.box[dim] <= 256, "the box's sides must be 1 to 256");
  }
  const int row_bytes = recipe.box[0] * recipe.element_bytes;
  const int width = recipe.swizzle_bytes;
  require(row_bytes % chunk_bytes == 0, "the box's rows must be a multiple of 16 bytes");
  require(width == 0 || width == 32 || width == 64 || width == 128, "the swizzle must be 0, 32, 64 or 128 bytes");
  // The driver takes shorter rows too, but how TMA lays those out is not documented.
  require(width == 0 || row_bytes == width, "the rows of a swizzled box must be as wide as the swizzle");
}

int TensorMap::box_bytes() const { return static_cast<int>(product(recipe_->box)) * recipe_->element_bytes; }

std::vector<TensorMap::Chunk> TensorMap::chunks(std::span<const std::int64_t> coordinates) const {
  const std::vector<int>& box = recipe_->box;
  const int element_bytes = recipe_->element_bytes;
  const std::int64_t start = coordinates[0] * element_bytes;
  if (start % chunk_bytes != 0) {
    fail("misaligned TMA copy: the box starts {} bytes into a row of {}, which is no multiple of 16", start,
         argument_->name);
  }

  std::vector<Chunk> result;
  for (std::int64_t row = 0, rows = product(box) / box[0]; row < rows; ++row) {
    std::int64_t row_offset = 0;
    std::int64_t row_bytes = argument_->shape.back() * element_bytes;
    std::int64_t rest = row;
    for (std::size_t side = 1; side < box.size(); rest /= box[side++]) {
      const std::size_t dim = box.size() - 1 - side;
      const std::int64_t index = coordinates[side] + rest % box[side];
      if (index >= 0 && index < argument_->shape[dim]) {
        row_offset += index * argument_->strides[dim] * element_bytes;
      } else {
        row_bytes = 0;
      }
    }
    for (std::int64_t at = start; at < start + std::int64_t{box[0]} * element_bytes; at += chunk_bytes) {
      const std::int64_t inside = at < 0 ? 0 : std::clamp<std::int64_t>(row_bytes - at, 0, chunk_bytes);
      result.push_back({row_offset + at, static_cast<int>(inside)});
    }
  }
  return result;
}

}  // namespace tilejit::sim
