#pragma once
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "inspect/sim/interpreter/array.hpp"

namespace tilejit::sim {

/// Checks that no iteration of a `Parallel` loop touches an element that another one writes.
class Independence {
 public:
  enum class Use : std::uint8_t { read, write, atomic };

  void begin_loop(const std::vector<int>& extents);
  void begin_iteration(std::int64_t iteration) { iteration_ = iteration; }
  void end_loop() { iteration_ = none; }

  /// Does nothing outside a loop.
  void note(const Array& array, std::int64_t offset, Use use, const Location& where) {
    if (iteration_ != none && offset != Array::outside && array.is_contended()) check(array, offset, use, where);
  }

 private:
  static constexpr std::int64_t none = -1;

  /// Iterations run in order, so the first to use an element in some way stands for all that do.
  struct FirstUse {
    std::int64_t iteration = none;
    Location where;
  };

  void check(const Array& array, std::int64_t offset, Use use, const Location& where);
  std::string describe(std::int64_t iteration) const;

  std::vector<int> extents_;
  std::int64_t iteration_ = none;
  std::unordered_map<const std::byte*, std::array<FirstUse, 3>> uses_;
};

}  // namespace tilejit::sim
