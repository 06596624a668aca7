// What the catalogue's checks share: a device, inputs, and the comparison with plain C++.
#pragma once
#include <fmt/format.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <tilejit/tilejit.hpp>
#include <vector>

#include "support/test.hpp"

namespace tilejit::test::checks {

using Numbers = std::vector<double>;

/// Repeats the test case for each device, so call it once.
inline Device each_device() { return Device::open(GENERATE(from_range(devices()))); }

/// Whole numbers from `low` to `high`. Equal seeds give equal numbers.
inline Numbers integers(int count, int low, int high, unsigned seed) {
  std::mt19937 engine(seed);
  Numbers numbers(count);
  for (double& number : numbers) number = low + static_cast<int>(engine() % (high - low + 1));
  return numbers;
}

/// Multiples of `scale / 64` from `-scale` to `scale`. If that is a power of two, f16 and bf16 hold them exactly.
inline Numbers reals(int count, unsigned seed, double scale = 1) {
  Numbers numbers = integers(count, -64, 64, seed);
  for (double& number : numbers) number *= scale / 64;
  return numbers;
}

/// a @ b^T, where the rows of both have `length` numbers.
inline Numbers dot_products(const Numbers& a, const Numbers& b, int length) {
  Numbers products;
  for (auto row = a.begin(); row != a.end(); row += length) {
    for (auto other = b.begin(); other != b.end(); other += length)
      products.push_back(std::inner_product(row, row + length, other, 0.0));
  }
  return products;
}

/// An output that holds NaN, or 112 if it is of integers, so that an element which isn't written is noticed.
inline Array unwritten(const Device& device, const Dims& shape, DType dtype) {
  const bool is_float = dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
  Array array = device.empty(shape, dtype);
  array.assign(Numbers(array.size(), is_float ? std::numeric_limits<double>::quiet_NaN() : 112));
  return array;
}

/// "none" if each value is within `tolerance * (1 + |wanted|)` of the wanted one; otherwise the first that isn't.
///
///   CHECK(mismatches(out, want, 1e-2) == "none");
inline std::string mismatches(const Numbers& got, const Numbers& want, double tolerance = 0) {
  if (got.size() != want.size()) return fmt::format("{} values instead of {}", got.size(), want.size());
  std::string first;
  int count = 0;
  for (std::size_t n = 0; n < got.size(); ++n) {
    const bool is_close = std::isfinite(want[n]) && std::abs(got[n] - want[n]) <= tolerance * (1 + std::abs(want[n]));
    if (got[n] != want[n] && !is_close && count++ == 0)
      first = fmt::format("element {} is {} instead of {}", n, got[n], want[n]);
  }
  return count == 0 ? "none" : fmt::format("{}, and {} more of {} are wrong", first, count - 1, got.size());
}

inline std::string mismatches(const Array& got, const Numbers& want, double tolerance = 0) {
  const std::string found = mismatches(got.download<double>(), want, tolerance);
  return found == "none" ? found : fmt::format("on {}, {}", got.device().name(), found);
}

}  // namespace tilejit::test::checks
