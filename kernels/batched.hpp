#pragma once
#include <optional>
#include <tilejit/lang.hpp>
#include <vector>

namespace tilejit::kernels {

namespace T = lang;

/// A tensor that has a leading dimension, for a batch or for experts, only in some calls.
class Batched {
 public:
  using Batch = std::optional<T::Expr>;

  /// Declares an argument. Most are exclusive, since other blocks are still reading them when a tile is stored.
  Batched(std::string_view name, const Batch& batch, const std::vector<T::Expr>& shape, DType dtype,
          T::TensorOptions options = {.exclusive = true})
      : Batched(T::Tensor(name, with_batch(batch, shape), dtype, options), batch.has_value()) {}
  Batched(const T::Buffer& buffer, bool leads = false) : buffer_(buffer), leads_(leads) {}

  static Batched workspace(std::string_view name, const Batch& batch, const std::vector<T::Expr>& shape, DType dtype) {
    return {T::alloc_global(with_batch(batch, shape), dtype, name), batch.has_value()};
  }

  template <class... Subscripts>
  auto operator()(const T::Expr& batch, const Subscripts&... rest) const {
    return leads_ ? buffer_(batch, rest...) : buffer_(rest...);
  }
  const T::Buffer& buffer() const { return buffer_; }
  DType dtype() const { return buffer_.dtype(); }

 private:
  static T::Extents with_batch(const Batch& batch, const std::vector<T::Expr>& shape) {
    std::vector<T::Expr> all;
    if (batch) all.push_back(*batch);
    for (const T::Expr& extent : shape) all.push_back(extent);
    return all;
  }

  T::Buffer buffer_;
  bool leads_;
};

}  // namespace tilejit::kernels
