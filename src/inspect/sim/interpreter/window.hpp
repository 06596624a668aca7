#pragma once
#include <optional>
#include <vector>

#include "inspect/sim/interpreter/context.hpp"

namespace tilejit::sim {

/// A region, read and written whole. Its elements are listed in row-major order.
class Window {
 public:
  Window(const ir::Region& region, Context& context);

  /// Converts to `dtype`, which is also that of `pad`.
  std::vector<Value> read(Frame& frame, DType dtype, Value pad = {}) const;

  /// Converts from `dtype`.
  void write(Frame& frame, const std::vector<Value>& values, DType dtype) const;

 private:
  struct Axis {
    Decision start;
    int size;
    std::optional<Decision> valid;
  };

  std::vector<std::int64_t> offsets(Frame& frame) const;

  const Array* array_;
  std::vector<Axis> axes_;
  Location where_;
};

}  // namespace tilejit::sim
