#include "compiler/schedule/slots.hpp"

#include "base/math.hpp"

namespace tilejit::passes {

using namespace ir;

Buffer make_slots(const Buffer& tile, int slots, Schedule& schedule) {
  std::vector<int> shape = tile_shape(tile);
  shape.insert(shape.begin(), slots);
  Buffer slotted = make_buffer(tile->name, tile->dtype, Space::shared, shape, tile->where, tile->is_users_tile);
  layout::SharedLayout layout = schedule.shared_layouts.at(tile);
  layout.slots = slots;
  schedule.shared_layouts[slotted] = layout;
  return slotted;
}

void add_mbarriers(ChannelNode& channel, Schedule& schedule) {
  const std::vector<int> shape{2, channel.slots};
  channel.barriers = make_buffer(channel.name + "_barriers", DType::u64, Space::shared, shape, channel.where);
  schedule.shared_layouts[channel.barriers] = layout::row_major(shape, size_of(DType::u64));
}

Copy into_slot(Copy copy, const Buffer& slots, const Var& slot) {
  copy.target.buffer = slots;
  copy.target.axes.insert(copy.target.axes.begin(), {.start = ref(slot), .kept = false});
  return copy;
}

int loaded_bytes(const Copy& copy) {
  return static_cast<int>(product(shape_of(copy.target))) * size_of(copy.pad->dtype);
}

bool are_disjoint_parts(const Region& a, const Region& b) {
  return !std::ranges::equal(a.axes, b.axes, [](const Axis& x, const Axis& y) {
    const auto first = as_integer(x.start), second = as_integer(y.start);
    return !first || !second || (*second - *first < x.size && *first - *second < y.size);
  });
}

bool load_alike(const Copy& a, const Copy& b) {
  const auto same_size = [](const Axis& x, const Axis& y) { return x.size == y.size && x.kept == y.kept; };
  return a.source.buffer == b.source.buffer && std::ranges::equal(a.source.axes, b.source.axes, same_size);
}

}  // namespace tilejit::passes
