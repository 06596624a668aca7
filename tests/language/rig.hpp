// Runs a kernel on each test device and compares what it writes with plain C++.
#pragma once
#include <concepts>
#include <functional>
#include <limits>
#include <string>
#include <tilejit/tilejit.hpp>
#include <vector>

#include "support/test.hpp"

namespace T = tilejit::lang;

namespace tilejit::test {

/// What outputs and guard bands hold before a kernel runs. The dtypes that lack this value hold 1.
inline constexpr double sentinel = 112;
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinite = std::numeric_limits<double>::infinity();

using Shape = std::vector<int>;
using Values = std::vector<double>;

/// A tensor's values: a constant, a list, or a function of the flat position or of the row and the column.
class Pattern {
 public:
  Pattern(double value) : at_([=](int, int) { return value; }) {}
  Pattern(const Values& values) : at_([=](int n, int) { return values.at(n); }) {}
  template <std::invocable<int> Function>
  Pattern(const Function& function) : at_([=](int n, int) { return function(n); }) {}
  template <std::invocable<int, int> Function>
  Pattern(Function function)
      : at_([function = std::move(function)](int n, int width) { return function(n / width, n % width); }) {}

  Values over(const Shape& shape) const;

 private:
  std::function<double(int position, int width)> at_;
};

/// Small integers from -3 to 3, which every signed dtype holds exactly, in no short cycle along rows or columns.
int scattered(int row, int column);

enum class Space { shared, fragment };
inline constexpr std::array both_spaces{Space::shared, Space::fragment};

T::Tile allocate(Space space, const Shape& shape, DType dtype);
/// A tile that holds a copy of a tensor of this shape.
T::Tile loaded(Space space, const T::Tensor& tensor, const Shape& shape);

/// Making one repeats the test case for each device, so make just one.
class Rig {
 public:
  Rig();

  const Device& device() const { return device_; }

  /// Traces and runs `function`, which declares its arguments with the members below. Then checks every tensor, and the
  /// guard bands around it.
  void check(const std::function<void()>& function, const std::string& name = "test");

  /// The same for one block, whose body declares the arguments as it goes.
  void check_block(int threads, const std::function<void()>& body);

  T::Tensor input(const Shape& shape, DType dtype, const Pattern& values, std::string_view name = "in",
                  T::TensorOptions options = {});
  /// `want` is rounded to the dtype, and then has to be met exactly.
  T::Tensor output(const Shape& shape, DType dtype, const Pattern& want);
  T::Tensor updated(const Shape& shape, DType dtype, const Pattern& before, const Pattern& want,
                    std::string_view name = "out", T::TensorOptions options = {});
  T::Scalar scalar(DType dtype, Number value);

 private:
  struct Expectation {
    Array memory;
    Values want;
  };

  Device device_;
  std::vector<Argument> arguments_;
  std::vector<Expectation> expectations_;
};

}  // namespace tilejit::test
