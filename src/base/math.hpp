#pragma once
#include <concepts>
#include <cstdint>
#include <vector>

namespace tilejit {

template <std::integral T>
constexpr T floor_div(T a, T b) {
  return a / b - static_cast<T>(a % b != 0 && (a < 0) != (b < 0));
}

template <std::integral T>
constexpr T ceil_div(T a, T b) {
  return a / b + static_cast<T>(a % b != 0 && (a < 0) == (b < 0));
}

template <std::integral T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

inline std::int64_t product(const std::vector<int>& extents) {
  std::int64_t result = 1;
  for (const int extent : extents) result *= extent;
  return result;
}

template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace tilejit
