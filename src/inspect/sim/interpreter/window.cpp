#include "inspect/sim/interpreter/window.hpp"

namespace tilejit::sim {

Window::Window(const ir::Region& region, Context& context)
    : array_(&context.array(region.buffer)), where_(context.terms().where()) {
  for (const ir::Axis& axis : region.axes) {
    axes_.push_back({context.decision(axis.start, "an index"), axis.size, std::nullopt});
    if (axis.valid) axes_.back().valid = context.decision(axis.valid, "the length of a slice");
  }
}

std::vector<Value> Window::read(Frame& frame, DType dtype, Value pad) const {
  std::vector<Value> values;
  for (const std::int64_t offset : offsets(frame)) {
    values.push_back(offset == Array::outside ? pad : convert(array_->read(offset), array_->dtype(), dtype));
  }
  return values;
}

void Window::write(Frame& frame, const std::vector<Value>& values, DType dtype) const {
  auto value = values.begin();
  for (const std::int64_t offset : offsets(frame)) {
    array_->write(offset, convert(*value++, dtype, array_->dtype()), where_);
  }
}

std::vector<std::int64_t> Window::offsets(Frame& frame) const {
  std::vector<std::int64_t> counts;
  for (const Axis& axis : axes_) counts.push_back(axis.valid ? (*axis.valid)(frame) : axis.size);
  const bool empty = std::ranges::any_of(counts, [](std::int64_t count) { return count <= 0; });

  std::vector<std::int64_t> result = {0};
  for (std::size_t dim = 0; dim < axes_.size(); ++dim) {
    const std::int64_t start = axes_[dim].start(frame);
    std::vector<std::int64_t> steps(axes_[dim].size, Array::outside);
    for (int i = 0; !empty && i < axes_[dim].size && i < counts[dim]; ++i) {
      steps[i] = array_->offset_along(dim, start + i, where_);
    }
    std::vector<std::int64_t> longer;
    longer.reserve(result.size() * steps.size());
    for (const std::int64_t offset : result) {
      for (const std::int64_t step : steps) longer.push_back(add_offsets(offset, step));
    }
    result = std::move(longer);
  }
  return result;
}

}  // namespace tilejit::sim
