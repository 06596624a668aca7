#include "gemm/product.hpp"

#include <cmath>
#include <map>
#include <numbers>
#include <random>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::GemmActivation;
using kernels::GemmScaling;

constexpr int scale_extent = 128;

/// A stack of matrices or vectors. The values are small multiples of 1/4, so every dtype holds them, and sums of their
/// products are exact.
class Data {
 public:
  Data(const Device& device, std::optional<int> planes, std::optional<int> rows, int columns, DType dtype,
       int alignment, unsigned seed)
      : rows_(rows.value_or(1)),
        pitch_((columns * size_of(dtype) / alignment + 1) * alignment / size_of(dtype)),
        values_(static_cast<std::size_t>(planes.value_or(1)) * rows_ * pitch_),
        array_(device.empty({values_.size()}, dtype)),
        view_(array_) {
    std::minstd_rand random(seed);
    const float unit = dtype == i8 || dtype == i32 ? 1 : 0.25F;
    for (float& value : values_) {
      const auto bits = random() >> 8;
      value = static_cast<float>(bits % 4 + 1) * (bits / 4 % 2 == 0 ? unit : -unit);
    }
    array_.assign(values_);
    Dims shape, strides;
    for (const auto& [extent, stride] : {std::pair{planes, rows_ * pitch_}, {rows, pitch_}, {columns, 1}}) {
      if (!extent) continue;
      shape.push_back(*extent);
      strides.push_back(stride);
    }
    view_ = array_.view(shape, strides);
  }

  std::size_t index(int plane, int row, int column) const {
    return (static_cast<std::size_t>(plane) * rows_ + row) * pitch_ + column;
  }
  double operator()(int plane, int row, int column) const { return values_[index(plane, row, column)]; }
  const std::vector<float>& values() const { return values_; }
  const TensorView& view() const { return view_; }
  std::vector<float> download() const { return array_.download<float>(); }

 private:
  int rows_, pitch_;
  std::vector<float> values_;
  Array array_;
  TensorView view_;
};

struct Factor {
  Data values;
  std::optional<Data> scale, bias;
};

struct Expected {
  double value;
  double slack;  ///< What the activation may be off by.
};

/// Half the distance from 1 to the next value.
double rounding_of(DType dtype) {
  const std::map<DType, int> bits{{f16, 11}, {bf16, 8}, {f32, 24}, {e4m3, 4}, {e5m2, 3}, {i32, 53}};
  return std::ldexp(1, -bits.at(dtype));
}

double activated(double x, GemmActivation activation) {
  switch (activation) {
    case GemmActivation::relu: return std::max(x, 0.0);
    case GemmActivation::gelu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case GemmActivation::silu: return x / (1 + std::exp(-x));
    default: return x;
  }
}

class Trial {
 public:
  Trial(const Device& device, const Product& product) : device_(device), p_(product) {}

  void launch(const OwnEpilogue& own) const {
    const auto view = [](const std::optional<Data>& data) { return data ? std::optional(data->view()) : std::nullopt; };
    kernels::GemmArguments arguments{a_.values.view(), b_.values.view(), out_.view(),   view(b_.bias),
                                     std::nullopt,     view(a_.scale),   view(b_.scale)};
    if (p_.residual) arguments.residual = residual().view();
    if (p_.up) {
      arguments.up = up_->values.view();
      arguments.up_bias = view(up_->bias);
      arguments.up_scale = view(up_->scale);
    }
    std::optional<Array> sizes;
    if (p_.group_sizes) arguments.group_sizes = sizes.emplace(device_.upload(*p_.group_sizes, {*matrices_}, i32));
    arguments.extra = own.extra;
    arguments.normed = view(normed_);
    arguments.norm_weight = view(norm_weight_);
    own.gemm(arguments, p_.options);
  }

  void compare(const OwnEpilogue& own) const {
    std::vector<float> got = out_.download();
    if (normed_) compare_norm(got);
    // Of a large product, every so many elements are compared, and at least some in each tile.
    const std::int64_t spacing = std::int64_t{p_.m} * p_.n * p_.k > 1 << 26 ? 211 : 1;
    std::int64_t count = 0;
    for (int plane = 0; plane < p_.batch.value_or(1); ++plane) {
      for (int row = 0; row < p_.m; ++row) {
        const std::optional<int> matrix = p_.group_sizes ? group_of(row) : plane;
        for (int column = 0; matrix && column < p_.n; ++column) {
          const std::size_t at = out_.index(plane, row, column);
          const double value = std::exchange(got[at], out_.values()[at]);
          if (count++ % spacing != 0) continue;
          auto [want, slack] = expected(plane, *matrix, row, column);
          if (own.reference) want = own.reference(want, *matrix, row, column);
          if (std::abs(value - want) <= slack + (std::abs(want) + slack) * rounding_of(p_.out)) continue;
          FAIL("out(" << plane << ", " << row << ", " << column << ") is " << value << ", not " << want);
        }
      }
    }
    const bool rest_is_untouched = got == out_.values();
    CHECK(rest_is_untouched);
  }

 private:
  void compare_norm(const std::vector<float>& out) const {
    std::vector<float> got = normed_->download();
    for (int row = 0; row < p_.m; ++row) {
      double squares = 0;
      for (int column = 0; column < p_.n; ++column) squares += std::pow(out[out_.index(0, row, column)], 2);
      for (int column = 0; column < p_.n; ++column) {
        const std::size_t at = out_.index(0, row, column);
        const double value = std::exchange(got[at], normed_->values()[at]);
        const double want = out[at] / std::sqrt(squares / p_.n + p_.options.eps) * (*norm_weight_)(0, 0, column);
        if (std::abs(value - want) <= std::abs(want) * (rounding_of(p_.out) + 2e-6) + 1e-7) continue;
        FAIL("normed(" << row << ", " << column << ") is " << value << ", not " << want);
      }
    }
    const bool gaps_are_untouched = got == normed_->values();
    CHECK(gaps_are_untouched);
  }

  Data make(std::optional<int> planes, std::optional<int> rows, int columns, DType dtype) {
    return {device_, planes, rows, columns, dtype, std::max(p_.alignment, size_of(dtype)), ++seed_};
  }

  Factor make_factor(std::optional<int> planes, int outer, bool k_first, DType dtype, bool is_weight) {
    Factor factor{k_first ? make(planes, p_.k, outer, dtype) : make(planes, outer, p_.k, dtype)};
    const GemmScaling scaling = p_.options.scaling;
    if (scaling == GemmScaling::tensor) factor.scale = make(std::nullopt, std::nullopt, 1, f32);
    if (scaling == GemmScaling::row) factor.scale = make(planes, std::nullopt, outer, f32);
    if (scaling == GemmScaling::block) {
      factor.scale =
          make(planes, is_weight ? lang::ceildiv(outer, scale_extent) : outer, lang::ceildiv(p_.k, scale_extent), f32);
    }
    if (is_weight && p_.bias) factor.bias = make(planes, std::nullopt, outer, *p_.bias);
    return factor;
  }

  Factor make_weight() {
    return make_factor(matrices_, p_.n, !p_.options.transpose_b, p_.b_dtype.value_or(p_.dtype), true);
  }
  const Data& residual() const { return p_.in_place ? out_ : *residual_; }

  std::optional<int> group_of(int row) const {
    std::int64_t end = 0;
    for (int group = 0; group < *matrices_; ++group) {
      end += std::max((*p_.group_sizes)[group], 0);
      if (row < end) return group;
    }
    return std::nullopt;
  }

  double scale(const Factor& weight, int plane, int matrix, int row, int column, int k) const {
    switch (p_.options.scaling) {
      case GemmScaling::tensor: return (*a_.scale)(0, 0, 0) * (*weight.scale)(0, 0, 0);
      case GemmScaling::row: return (*a_.scale)(plane, 0, row) * (*weight.scale)(matrix, 0, column);
      case GemmScaling::block:
        return (*a_.scale)(plane, row, k / scale_extent) *
               (*weight.scale)(matrix, column / scale_extent, k / scale_extent);
      default: return 1;
    }
  }

  double linear(const Factor& weight, int plane, int matrix, int row, int column) const {
    const bool turn_a = p_.options.transpose_a, turn_b = p_.options.transpose_b;
    const float* a = a_.values.values().data() + a_.values.index(plane, turn_a ? 0 : row, turn_a ? row : 0);
    const float* b =
        weight.values.values().data() + weight.values.index(matrix, turn_b ? column : 0, turn_b ? 0 : column);
    const std::size_t a_step = turn_a ? a_.values.index(0, 1, 0) : 1,
                      b_step = turn_b ? 1 : weight.values.index(0, 1, 0);
    double sum = weight.bias ? (*weight.bias)(matrix, 0, column) : 0;
    for (int first = 0; first < p_.k; first += scale_extent) {
      double part = 0;
      for (int k = first; k < first + scale_extent && k < p_.k; ++k) part += a[k * a_step] * b[k * b_step];
      sum += part * scale(weight, plane, matrix, row, column, first);
    }
    return sum;
  }

  Expected expected(int plane, int matrix, int row, int column) const {
    const double x = linear(b_, plane, matrix, row, column),
                 factor = p_.up ? linear(*up_, plane, matrix, row, column) : 1;
    const double added = p_.residual ? residual()(plane, row, column) : 0;
    const double accuracy = p_.out == f32 ? 1e-6 : std::ldexp(1, -11);
    const bool is_smooth = p_.options.activation > GemmActivation::relu;
    const double smallest = p_.out == e4m3 ? std::ldexp(1, -10) : 0;
    return {activated(x, p_.options.activation) * factor + added,
            smallest + (is_smooth ? std::abs(x * factor) * accuracy : 0)};
  }

  const Device& device_;
  const Product& p_;
  unsigned seed_ = 0;
  const std::optional<int> matrices_ = p_.group_sizes ? static_cast<int>(p_.group_sizes->size()) : p_.batch;
  const Factor a_ = make_factor(p_.batch, p_.m, p_.options.transpose_a, p_.dtype, false), b_ = make_weight();
  const std::optional<Factor> up_ = p_.up ? std::optional(make_weight()) : std::nullopt;
  const Data out_ = make(p_.batch, p_.m, p_.n, p_.out);
  const std::optional<Data> residual_ = p_.residual ? std::optional(make(p_.batch, p_.m, p_.n, p_.out)) : std::nullopt;
  const std::optional<Data> normed_ = p_.norm ? std::optional(make(std::nullopt, p_.m, p_.n, p_.out)) : std::nullopt;
  const std::optional<Data> norm_weight_ =
      p_.norm ? std::optional(make(std::nullopt, std::nullopt, p_.n, *p_.norm)) : std::nullopt;
};

}  // namespace

void check_product(const Device& device, const Product& product, const OwnEpilogue& own) {
  CAPTURE(device.name(), product.m, product.n, product.k, name_of(product.dtype), name_of(product.out));
  const Trial trial(device, product);
  trial.launch(own);
  trial.compare(own);
}

}  // namespace tilejit::test
