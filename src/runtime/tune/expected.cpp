#include "runtime/tune/expected.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/artifact/numbers.hpp"
#include "runtime/launch/backend.hpp"

namespace tilejit::detail {
namespace {

double default_tolerance(DType dtype) {
  if (dtype == DType::f64) return 1e-9;
  return dtype == DType::f32 ? 1e-3 : 1e-2;
}

/// The gap between `value` and the next float that is further from zero.
double step_at(double value, DType dtype) {
  const double size = std::abs(value), next = to_double(from_double(size, dtype) + 1, dtype);
  return std::isfinite(next) ? next - size : 0;
}

/// Calls `visit` with each element's offset in bytes, which starts at `offset`, while `index` holds its place.
template <class Visit>
void for_each_element(const TensorView& view, std::int64_t offset, Dims& index, const Visit& visit, int dim = 0) {
  if (dim == index.size()) return visit(offset);
  const std::int64_t stride = view.shape()[dim] > 1 ? view.strides()[dim] * size_of(view.dtype()) : 0;
  for (index[dim] = 0; index[dim] < view.shape()[dim]; ++index[dim], offset += stride) {
    if (dim + 1 == index.size()) {
      visit(offset);
    } else {
      for_each_element(view, offset, index, visit, dim + 1);
    }
  }
}

}  // namespace

Expected::Expected(std::string name, const TensorView& view, std::optional<double> tolerance)
    : name_(std::move(name)),
      view_(view.bytes()),
      tolerance_(tolerance.value_or(default_tolerance(view.dtype()))),
      base_(-reach_of(view_.shape(), view_.strides()).lowest * size_of(view_.dtype())),
      bytes_(read()) {}

std::vector<std::byte> Expected::read() const {
  const std::int64_t end = (reach_of(view_.shape(), view_.strides()).highest + 1) * size_of(view_.dtype());
  std::vector<std::byte> bytes(static_cast<std::size_t>(base_ + end));
  Backend::of(view_.device()).read(static_cast<std::byte*>(view_.data()) - base_, bytes.data(), bytes.size());
  return bytes;
}

void Expected::check() {
  const std::vector<std::byte> bytes = read();
  if (std::memcmp(bytes.data(), bytes_.data(), bytes.size()) == 0) return;
  const DType dtype = view_.dtype();
  Dims index = view_.shape();
  for_each_element(view_, base_, index, [&](std::int64_t offset) {
    const Bits actual = load_bits(bytes.data() + offset, dtype), expected = load_bits(bytes_.data() + offset, dtype);
    if (actual == expected) return;
    if (is_float(dtype) && is_close(to_double(actual, dtype), to_double(expected, dtype))) return;
    fail("{}{} is {}, but the reference gives {}.", name_, to_string(index), number_text(actual, dtype),
         number_text(expected, dtype));
  });
}

bool Expected::is_close(double actual, double expected) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  if (!scale_) scale_ = root_mean_square();
  const double excess = std::abs(actual - expected) - tolerance_ * (std::abs(expected) + *scale_);
  return excess <= 0 || excess <= step_at(expected, view_.dtype());
}

double Expected::root_mean_square() const {
  long double sum = 0;  // The square of a double may not fit in one.
  Dims index = view_.shape();
  for_each_element(view_, base_, index, [&](std::int64_t offset) {
    const long double value = to_double(load_bits(bytes_.data() + offset, view_.dtype()), view_.dtype());
    if (std::isfinite(value)) sum += value * value;
  });
  return static_cast<double>(std::sqrt(sum / static_cast<long double>(view_.size())));
}

}  // namespace tilejit::detail
