#include "inspect/sim/interpreter/array.hpp"

#include <fmt/format.h>

namespace tilejit::sim {

Array::Array(Argument& argument, const Origins& origins)
    : name_(argument.name),
      dtype_(argument.dtype),
      is_global_(true),
      is_all_memory_(argument.is_all_memory),
      contended_(argument.written),
      shape_(argument.shape),
      strides_(argument.strides),
      origins_(origins),
      base_(argument.base()) {}

Array::Array(const ir::Buffer& tile, Origins& origins)
    : name_(tile->name),
      dtype_(tile->dtype),
      is_global_(false),
      contended_(tile->space != ir::Space::local),
      origins_(origins),
      origin_(origins.of(tile->name, tile->where)) {
  std::int64_t elements = 1;
  for (const int extent : ir::tile_shape(tile)) {
    for (std::int64_t& stride : strides_) stride *= extent;
    shape_.push_back(extent);
    strides_.push_back(1);
    elements *= extent;
  }
  storage_ = Storage(bytes_for(dtype_, elements));
  base_ = storage_.at(0);
}

void Array::write(std::int64_t offset, Value value, const Location& where, bool atomically) const {
  if (offset == outside) return;
  if (is_global_ && !value.defined()) fail_at(where, "{}", origins_.explain(value.origin, "a store to " + name_));
  if (is_all_memory_) require_mapped(name_, at(offset).data, size_of(dtype_), true);
  at(offset).store(dtype_, value);
  if (visibility_ != nullptr && !atomically) visibility_->note_write(at(offset).data);
}

void Array::fail_outside(std::size_t dim, std::int64_t index, const Location& where) const {
  fail_at(where, "index {} in dimension {} is outside the tile {} ({})", index, dim, name_, fmt::join(shape_, "x"));
}

}  // namespace tilejit::sim
