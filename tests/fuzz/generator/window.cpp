#include "fuzz/generator/window.hpp"

#include <cmath>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace tilejit::fuzz {
namespace {

/// Calls `function` with the items as its arguments.
template <class Result, class Item, class Function, class... Taken>
Result spread(const std::vector<Item>& items, const Function& function, const Taken&... taken) {
  if constexpr (sizeof...(Taken) > 0) {
    if (sizeof...(Taken) == items.size()) return function(taken...);
  }
  if constexpr (sizeof...(Taken) < max_tensor_rank) {
    return spread<Result>(items, function, taken..., items.at(sizeof...(Taken)));
  } else {
    internal_error("too many dimensions");
  }
}

template <class... Taken>
T::Region subscript(const Window& window, const Taken&... taken) {
  if constexpr (sizeof...(Taken) > 0) {
    if (sizeof...(Taken) == window.axes.size()) return window.buffer(taken...);
  }
  if constexpr (sizeof...(Taken) < max_tensor_rank) {
    const Axis& axis = window.axes.at(sizeof...(Taken));
    if (axis.size == 0) return subscript(window, taken..., axis.start);
    return subscript(window, taken..., T::slice(axis.start, axis.size, {axis.valid}));
  } else {
    internal_error("too many dimensions");
  }
}

}  // namespace

bool is_unsigned(DType dtype) { return !is_float(dtype) && !is_signed_integer(dtype); }

double exact_limit(DType dtype) {
  switch (dtype) {
    case T::e5m2: return 1 << 3;
    case T::e4m3: return 1 << 4;
    case T::bf16: return 1 << 8;
    case T::f16: return 1 << 11;
    default: return 1 << 24;
  }
}

double converted_bound(double bound, DType from, DType to) {
  constexpr double largest_safe_f16 = 1 << 15;
  if (to == T::boolean) return 1;
  if ((is_signed_integer(from) && is_unsigned(to)) || (to == T::f16 && bound > largest_safe_f16)) return unbounded;
  return is_float(to) && bound > exact_limit(to) ? std::exp2(std::ceil(std::log2(bound))) : bound;
}

Shape Window::shape() const {
  Shape shape;
  for (const Axis& axis : axes) {
    if (axis.size > 0) shape.push_back(axis.size);
  }
  return shape;
}

T::Region Window::region() const { return subscript(*this); }

T::Element Window::at(const Position& position) const {
  Position indices;
  auto next = position.begin();
  for (const Axis& axis : axes) indices.push_back(axis.size == 0 ? axis.start : axis.start + *next++);
  return spread<T::Element>(indices, buffer);
}

Window Window::part(const std::vector<Axis>& inner) const {
  std::vector<Axis> result;
  auto next = inner.begin();
  for (const Axis& axis : axes) {
    if (axis.size == 0) {
      result.push_back(axis);
    } else {
      result.push_back({axis.start + next->start, next->size, next->valid});
      ++next;
    }
  }
  return with_axes(std::move(result));
}

std::vector<Axis> whole_axes(const Shape& shape) {
  std::vector<Axis> axes;
  for (const int extent : shape) axes.push_back({0, extent});
  return axes;
}

T::Extents to_extents(const std::vector<Expr>& extents) {
  return spread<T::Extents>(extents, [](const auto&... each) { return T::Extents{T::Operand(each)...}; });
}

void in_parallel(const Shape& shape, const std::function<void(const Position&)>& body) {
  spread<void>(shape, [&](auto... extents) {
    for (const auto& indices : T::Parallel(extents...)) {
      if constexpr (sizeof...(extents) == 1) {
        body({indices});
      } else {
        body(Position(indices.begin(), indices.end()));
      }
    }
  });
}

void in_series(const Shape& shape, const std::function<void(const Position&)>& body, const Position& outer) {
  if (outer.size() == shape.size()) return body(outer);
  for (const Expr index : T::Serial(shape[outer.size()])) {
    Position position = outer;
    position.push_back(index);
    in_series(shape, body, position);
  }
}

}  // namespace tilejit::fuzz
