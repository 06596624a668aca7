#include "runtime/tune/scratch.hpp"

#include <algorithm>

#include "runtime/artifact/geometry.hpp"

namespace tilejit::detail {

std::vector<Scratch::Region> Scratch::regions_of(std::span<const Argument> arguments, std::span<const Use> uses) {
  std::vector<Region> spans;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<TensorView>(&arguments[i]);
    if (view == nullptr || view->size() == 0) continue;
    const TensorView stored = view->bytes();
    const auto address = [&](std::int64_t offset) {
      return reinterpret_cast<std::uintptr_t>(stored.data()) +
             static_cast<std::uintptr_t>(offset * size_of(stored.dtype()));
    };
    const Reach reach = reach_of(stored.shape(), stored.strides());
    spans.push_back({address(reach.lowest), address(reach.highest + 1), uses[i], {i}});
  }
  std::ranges::sort(spans, {}, &Region::begin);

  std::vector<Region> regions;
  for (const Region& span : spans) {
    if (regions.empty() || span.begin >= regions.back().end) regions.push_back({span.begin, span.end});
    Region& region = regions.back();
    region.end = std::max(region.end, span.end);
    region.use.written |= span.use.written;
    region.use.read |= span.use.read || !span.use.written;
    region.members.push_back(span.members.front());
  }
  std::erase_if(regions, [](const Region& region) { return !region.use.written; });
  return regions;
}

Scratch::Scratch(Device device, std::span<const Argument> arguments, std::span<const Use> uses, Stream stream)
    : backend_(&Backend::of(device)),
      stream_(stream),
      arguments_(arguments.begin(), arguments.end()),
      regions_(regions_of(arguments, uses)) {
  for (Region& region : regions_) {
    const std::size_t misalignment = region.begin % allocation_alignment;
    region.memory = backend_->allocate(misalignment + region.end - region.begin);
    region.copy = static_cast<std::byte*>(region.memory.get()) + misalignment;
    for (const std::size_t member : region.members) {
      const auto& view = std::get<TensorView>(arguments[member]);
      void* data = region.copy + (reinterpret_cast<std::uintptr_t>(view.data()) - region.begin);
      arguments_[member] = TensorView(data, view.dtype(), view.shape(), view.strides(), device);
    }
  }
}

void Scratch::reset() const {
  for (const Region& region : regions_) {
    if (region.use.read) {
      backend_->copy(region.copy, reinterpret_cast<const void*>(region.begin), region.end - region.begin, stream_);
    } else {
      backend_->poison(region.copy, region.end - region.begin, stream_);
    }
  }
}

}  // namespace tilejit::detail
