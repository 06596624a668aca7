// Values and regions whose rank is known only at run time, each with a bound on its magnitude.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "fuzz/arguments.hpp"
#include "tilejit/lang.hpp"

namespace tilejit::fuzz {

namespace T = lang;
using T::Expr;
using Position = std::vector<Expr>;

inline constexpr int max_tile_rank = 4;
inline constexpr int max_tensor_rank = 5;
inline constexpr double unbounded = std::numeric_limits<double>::infinity();

/// A whole number of magnitude up to `bound`. An unbounded one is still the same on every device.
struct Value {
  Expr expr;
  double bound;
};

/// The bound after a conversion, which may round up, overflow or wrap around.
double converted_bound(double bound, DType from, DType to);
/// Up to here every whole number exists, so that the order of a sum doesn't matter.
double exact_limit(DType dtype);
bool is_unsigned(DType dtype);

enum class Space : std::uint8_t { shared, fragment, global };

struct Axis {
  Expr start;
  int size = 0;  ///< 0 for a plain index.
  std::optional<Expr> valid = std::nullopt;
};

/// A region of a buffer. `bound` holds for all of the buffer, always.
struct Window {
  T::Buffer buffer;
  int memory;  ///< Equal for windows that may overlap.
  Space space;
  std::vector<Axis> axes;
  double bound;
  Shape buffer_shape = {};  ///< Of a tile.

  DType dtype() const { return buffer.dtype(); }
  Shape shape() const;
  T::Region region() const;
  T::Element at(const Position& position) const;
  Window with_axes(std::vector<Axis> others) const {
    return {buffer, memory, space, std::move(others), bound, buffer_shape};
  }
  Window with_bound(double other) const { return {buffer, memory, space, axes, other, buffer_shape}; }
  /// `inner` has an axis for each dimension of this window's shape.
  Window part(const std::vector<Axis>& inner) const;
};

std::vector<Axis> whole_axes(const Shape& shape);
T::Extents to_extents(const std::vector<Expr>& extents);

void in_parallel(const Shape& shape, const std::function<void(const Position&)>& body);
void in_series(const Shape& shape, const std::function<void(const Position&)>& body, const Position& outer = {});

}  // namespace tilejit::fuzz
