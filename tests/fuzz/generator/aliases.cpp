// Tensors that are read and written, through one argument or through two. Two are often wrong in place, which is for
// the compiler to see.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

Window Generator::same_view(const Window& tensor) {
  ArgumentSpec spec = arguments_[tensor.memory];
  spec.name += "_again";
  spec.same_as = tensor.memory;
  spec.is_wide = false;
  return declare_tensor(spec, tensor.axes);
}

Window Generator::maybe_displaced(const Window& window) {
  if (!choose_.one_in(2)) return window;
  const int moved = choose_.below(count_of(window.axes));
  std::vector<Axis> axes;
  for (const auto& [start, size, valid] : window.axes) {
    const int step = std::max(size, 1), extent = arguments_[window.memory].shape[axes.size()];
    const auto elsewhere = [&, start = start] {
      return choose_.one_of<Expr>({{4,
                                    [&] {
                                      return start + choose_.pick({1, -1, step, -step, step - 1, extent});
                                    }},
                                   {1, [&] { return extent - step - start; }},
                                   {1, [&] { return start + index_below(2) * step; }},
                                   {1, [&] { return T::min(start, extent - step); }},
                                   {1, [&] { return start / 2; }}});
    };
    axes.push_back({count_of(axes) == moved ? elsewhere() : start, size, valid});
  }
  return window.with_axes(axes);
}

void Generator::update_in_place() {
  const Wish wish = any_wish(any_shape());
  const int high = wish.dtype == T::boolean ? 1 : static_cast<int>(small);
  const Window own = tensor(wish.shape, wish.dtype, Use::write, 0, high).with_bound(small);
  const bool is_aliased = !choose_.one_in(4);
  const Window after = is_aliased ? same_view(own) : own, before = is_aliased ? maybe_displaced(own) : own;
  const auto through_tile = [&] {
    const Window tile = copied(before, {wish.shape, wish.dtype, wish.space, small});
    modify(tile);
    copy(tile, maybe_ending_early(after));
  };
  const auto directly = [&] {
    for_each_value(after, [&](const Position& at, const Value& value) {
      after.at(at) = converted(binary({before.at(at), small}, value), wish.dtype, small).expr;
    });
  };
  const auto update = [&] { choose_.one_of({{2, through_tile}, {2, directly}, {1, [&] { copy(before, after); }}}); };
  const auto look = [&] {
    if (choose_.one_in(6)) store(is_aliased ? maybe_displaced(own) : own);
  };
  look();
  choose_.one_of({{is_aliased ? 3 : 0, update}, {1, [&] { under_control(update); }}});
  look();
  if (choose_.one_in(4)) written_.push_back(whole_of(choose_.pick({own, after})));
}

}  // namespace tilejit::fuzz
