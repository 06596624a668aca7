#pragma once
#include <optional>
#include <string>
#include <tilejit/tensor_view.hpp>
#include <vector>

namespace tilejit::detail {

/// What the reference left in one tensor.
class Expected {
 public:
  /// Reads `view`, which must have elements. `tolerance` is as in `TuneOptions`.
  Expected(std::string name, const TensorView& view, std::optional<double> tolerance);

  /// Reads the view again, and throws, naming the first element that is too far from what it was.
  void check();

 private:
  std::vector<std::byte> read() const;
  bool is_close(double actual, double expected);
  double root_mean_square() const;

  std::string name_;
  TensorView view_;
  double tolerance_;
  std::int64_t base_;  ///< The offset of the view's base in `bytes_`, which has the gaps between its elements too.
  std::vector<std::byte> bytes_;
  std::optional<double> scale_;
};

}  // namespace tilejit::detail
