#include "language/rig.hpp"

#include <cmath>

#include "base/dtype.hpp"
#include "base/math.hpp"

namespace tilejit::test {
namespace {

/// In elements. A multiple of 256, so that the tensor between the bands stays aligned.
constexpr int band = 256;

double sentinel_of(DType dtype) { return bits_of(dtype) < 8 || dtype == DType::e8m0 ? 1 : sentinel; }

Values with_bands(Values values, DType dtype) {
  values.insert(values.begin(), band, sentinel_of(dtype));
  values.insert(values.end(), band, sentinel_of(dtype));
  return values;
}

Dims dense_strides(const Shape& shape) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t dim = shape.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

std::string differences(const Values& got, const Values& want, DType dtype) {
  std::string first;
  int count = 0;
  for (int n = 0; n < count_of(got); ++n) {
    const double rounded = to_double(from_double(want[n], dtype), dtype);
    const bool agrees = got[n] == rounded || (std::isnan(got[n]) && std::isnan(rounded));
    if (!agrees && count++ == 0) first = fmt::format("element {} is {} instead of {}", n - band, got[n], rounded);
  }
  return count == 0 ? "none" : fmt::format("{}, and {} more are wrong", first, count - 1);
}

}  // namespace

Values Pattern::over(const Shape& shape) const {
  Values values(product(shape));
  for (int n = 0; n < count_of(values); ++n) values[n] = at_(n, shape.back());
  return values;
}

int scattered(int row, int column) { return (row * 37 + column * 11 + row * column) % 101 % 7 - 3; }

T::Tile allocate(Space space, const Shape& shape, DType dtype) {
  return space == Space::shared ? T::alloc_shared(shape, dtype) : T::alloc_fragment(shape, dtype);
}

T::Tile loaded(Space space, const T::Tensor& tensor, const Shape& shape) {
  T::Tile tile = allocate(space, shape, tensor.dtype());
  T::copy(tensor, tile);
  return tile;
}

Rig::Rig() : device_(Device::open(GENERATE(from_range(devices())))) {}

void Rig::check(const std::function<void()>& function, const std::string& name) {
  CAPTURE(device_.name());
  arguments_.clear();
  expectations_.clear();
  std::string error = "none";
  try {
    const Function traced = Jit(name, function)();
    traced.on(device_).launch(arguments_);
    device_.synchronize();
  } catch (const Error& thrown) {
    error = thrown.what();
    expectations_.clear();
  }
  CHECK(error == "none");
  for (int tensor = 0; tensor < count_of(expectations_); ++tensor) {
    CAPTURE(tensor);
    const auto& [memory, want] = expectations_[tensor];
    const std::string wrong = differences(memory.download<double>(), want, memory.dtype());
    CHECK(wrong == "none");
  }
}

void Rig::check_block(int threads, const std::function<void()>& body) {
  CAPTURE(threads);
  check([&] {
    for (auto block : T::Kernel(1, {.threads = threads})) body();
  });
}

T::Tensor Rig::updated(const Shape& shape, DType dtype, const Pattern& before, const Pattern& want,
                       std::string_view name, T::TensorOptions options) {
  const Values contents = with_bands(before.over(shape), dtype);
  const Array memory = device_.upload(contents, {contents.size()}, dtype);
  arguments_.emplace_back(memory.view(shape, dense_strides(shape), band));
  expectations_.push_back({memory, with_bands(want.over(shape), dtype)});
  return {name, shape, dtype, options};
}

T::Tensor Rig::input(const Shape& shape, DType dtype, const Pattern& values, std::string_view name,
                     T::TensorOptions options) {
  return updated(shape, dtype, values, values, name, options);
}

T::Tensor Rig::output(const Shape& shape, DType dtype, const Pattern& want) {
  return updated(shape, dtype, sentinel_of(dtype), want);
}

T::Scalar Rig::scalar(DType dtype, Number value) {
  arguments_.emplace_back(value);
  return {"scalar", dtype};
}

}  // namespace tilejit::test
