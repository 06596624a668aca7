#pragma once
#include "sampling/token_groups.hpp"
#include "tensor_if.hpp"

namespace tilejit::kernels {

/// What changes a row's logits before any filter sees them. Making one declares its arguments.
class Adjustments {
 public:
  explicit Adjustments(const SampleParameters& parameters) : has_(parameters) {}

  /// `logits` is a tile of groups, from the token `first` on. A bad penalty makes them NaN.
  void apply(const T::Tile& logits, const T::Expr& row, const T::Expr& first, int threads) const;

 private:
  void penalize(const T::Tile& logits, const T::Expr& row, const T::Expr& first, int threads) const;
  std::optional<T::Tensor> declare_tokens(bool is_given, const std::string& name) const;

  const SampleParameters& has_;
  const T::Expr rows_ = T::dynamic("rows");
  const std::optional<T::Tensor> bias_ = tensor_if(has_.bias, "bias", {rows_, has_.logits.vocabulary}, T::f32);
  const std::optional<T::Tensor> allowed_ =
      tensor_if(has_.allowed, "allowed", {rows_, T::ceildiv(has_.logits.vocabulary, 32)}, T::i32);
  const std::optional<T::Tensor> history_ = declare_tokens(has_.history, "history"),
                                 prompt_ = declare_tokens(has_.prompt, "prompt");
  const std::optional<T::Tensor> repetition_ =
                                     tensor_if(has_.repetition_penalty, "repetition_penalty", {rows_}, T::f32),
                                 frequency_ = tensor_if(has_.frequency_penalty, "frequency_penalty", {rows_}, T::f32),
                                 presence_ = tensor_if(has_.presence_penalty, "presence_penalty", {rows_}, T::f32);
};

/// A row's element of a setting that the call may lack.
inline T::Expr setting_or(const std::optional<T::Tensor>& setting, const T::Expr& row, const T::Expr& usual) {
  return setting ? T::Expr((*setting)(row)) : usual;
}

}  // namespace tilejit::kernels
