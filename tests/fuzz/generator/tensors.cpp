// Tensor arguments, their views, and the windows that blocks have into them.
#include <fmt/format.h>

#include <algorithm>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

constexpr int max_arguments = 48;
constexpr std::int64_t max_tensor_elements = 1 << 18;
/// What outputs start with.
constexpr int sentinel = 96;

}  // namespace

Generator::Tiling Generator::tiling(const Shape& shape, Use use) {
  // A size of 0 is a dimension that is indexed, such as a batch or a head.
  Shape sizes = shape;
  while (count_of(sizes) < max_tensor_rank && choose_.one_in(4)) {
    const int place = quirk(3) ? choose_.below(count_of(sizes) + 1) : 0;
    sizes.insert(sizes.begin() + place, 0);
  }
  std::vector<std::vector<Counter>> walkers(sizes.size());
  for (const Counter& counter : counters_) {
    const bool separates_blocks = use == Use::write && counter.is_block;
    const bool is_rank = options_.cluster > 1 && &counter == &counters_.front();
    if (is_rank && use == Use::read && choose_.one_in(2)) continue;
    if (separates_blocks || !choose_.one_in(counter.is_block ? 2 : 8))
      walkers[choose_.below(count_of(sizes))].push_back(counter);
  }

  Tiling result;
  for (int dim = 0; dim < count_of(sizes); ++dim) {
    const int size = std::max(sizes[dim], 1);
    Position tile{0};
    int tiles = 1;
    for (const Counter& counter : walkers[dim]) {
      tile.push_back(tile.back() * counter.count + counter.index);
      tiles *= counter.count;
    }
    if (use == Use::read && fuel_ > 0 && choose_.one_in(12)) {
      --fuel_;
      tiles += 1;
      tile.push_back(index_below(tiles));
    }
    const int shift = sizes[dim] > 1 && quirk(6) ? choose_.pick({16, -16, 8, -8, 4, 1, -1, -3}) : 0;
    const int trim = sizes[dim] > 1 && choose_.one_in(4) ? choose_.pick({8, 16, 1, 3, 4, 2, -8, -1}) : 0;
    result.axes.push_back({tile.back() * size + shift % size, sizes[dim]});
    result.shape.push_back(tiles * size - trim % size);
  }
  return result;
}

void Generator::choose_strides(ArgumentSpec& spec, Use use) {
  enum Kind : std::uint8_t { aligned, dense, misaligned, odd_pitch, transposed, spaced, reversed, repeated };
  const auto kind = static_cast<Kind>(choose_.weighted({24 * tidiness_, 8, 2, 2, 2, 1, 1, use == Use::read ? 1 : 0}));
  const int rank = count_of(spec.shape);
  const int chosen = choose_.below(rank);
  Shape order(rank);  // innermost first
  std::iota(order.rbegin(), order.rend(), 0);
  if (kind == transposed) std::swap(order[0], order[chosen == 0 ? rank - 1 : chosen]);

  spec.strides.resize(rank);
  int stride = kind == spaced ? 2 : 1;
  for (const int dim : order) {
    spec.strides[dim] = stride;
    stride *= spec.shape[dim];
    if (kind == odd_pitch) stride += choose_.pick({1, 2, 4});
    if (kind != dense && kind != odd_pitch && dim == order[0]) stride = round_up(stride, 16 / size_of(spec.dtype));
  }
  require(stride <= max_tensor_elements);
  if (kind == misaligned) spec.misalignment = choose_.pick({1, 2, 4});
  if (kind == reversed) spec.strides[chosen] *= -1;
  if (kind == repeated) spec.strides[chosen] = 0;
  // One of 2 or 5 GB is enough for a program.
  const bool can_stretch = kind <= odd_pitch && rank > 1 && spec.shape[0] > 1 && size_of(spec.dtype) <= 2 &&
                           std::ranges::none_of(arguments_, &ArgumentSpec::is_wide);
  spec.is_wide = can_stretch && choose_.one_in(16);
}

Window Generator::declare_tensor(const ArgumentSpec& spec, const std::vector<Axis>& axes) {
  require(count_of(arguments_) < max_arguments);
  const int memory = spec.same_as >= 0 ? spec.same_as : count_of(arguments_);
  arguments_.push_back(spec);
  const bool is_dynamic = choose_.one_in(5);
  std::vector<Expr> extents;
  for (const int extent : spec.shape) {
    // Named after its value, so that all uses agree.
    extents.push_back(is_dynamic && !choose_.one_in(3) ? T::dynamic(fmt::format("N{}", extent)) : Expr(extent));
  }
  // Inputs are named X.
  const T::Tensor declared(spec.name, to_extents(extents), spec.dtype,
                           {.constant = spec.name.starts_with('X') && choose_.one_in(3)});
  return {declared, memory, Space::global, axes, static_cast<double>(std::max(-spec.low, spec.high))};
}

Window Generator::tensor(const Shape& shape, DType dtype, Use use, int low, int high) {
  const Tiling tiles = tiling(shape, use);
  ArgumentSpec spec{fmt::format("{}{}", use == Use::read ? 'X' : 'Y', arguments_.size()), dtype, low, high,
                    tiles.shape};
  choose_strides(spec, use);
  return declare_tensor(spec, tiles.axes);
}

Window Generator::input(const Shape& shape, DType dtype, double limit) {
  std::vector<Window> earlier;
  for (const Window& global : choose_.one_in(4) ? inputs_ : finished_) {
    if (global.axes.size() >= shape.size() && global.bound <= limit && global.dtype() == dtype)
      earlier.push_back(global);
  }
  if (!earlier.empty() && !choose_.one_in(4)) {
    const Window global = choose_.pick(earlier);
    std::vector<Axis> axes;
    for (const int extent : global.shape()) {
      const int dim = count_of(axes) - count_of(global.axes) + count_of(shape);
      axes.push_back(dim < 0 ? Axis{index_below(extent)}
                             : Axis{index_below(ceil_div(extent, shape[dim])) * shape[dim], shape[dim]});
    }
    return global.with_axes(axes);
  }
  const double fits = dtype == T::boolean ? 1 : dtype == T::i8 ? 127 : dtype == T::u8 ? 255 : large;
  const int high = static_cast<int>(std::min({limit, exact_limit(dtype), fits}));
  Window fresh = tensor(shape, dtype, Use::read, is_unsigned(dtype) ? 0 : -high, high);
  inputs_.push_back(whole_of(fresh));
  return fresh;
}

Window Generator::output(const Shape& shape, DType dtype) {
  const int start = dtype == T::boolean ? 1 : sentinel;
  return tensor(shape, dtype, Use::write, start, start);
}

Window Generator::whole_of(const Window& tensor) const {
  return tensor.with_axes(whole_axes(arguments_[tensor.memory].shape));
}

Window Generator::maybe_ending_early(const Window& window) {
  if (!choose_.one_in(10)) return window;
  std::vector<Axis> axes;
  for (const Axis& axis : window.axes) {
    const bool ends = axis.size > 0 && !choose_.one_in(3);
    axes.push_back(ends ? Axis{axis.start, axis.size, axis.size + 1 - index_below(choose_.pick({3, axis.size + 3}))}
                        : axis);
  }
  return window.with_axes(axes);
}

}  // namespace tilejit::fuzz
