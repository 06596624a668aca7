#pragma once
#include "batched.hpp"
#include "moe/host/parameters.hpp"

namespace tilejit::kernels {

/// Each token's choices, [tokens, top_k].
struct Choices {
  T::Buffer experts, weights;
};

/// Declares the arguments logits, [router_bias] and scale.
class Routing {
 public:
  Routing(const Router& router, int top_k, const T::Expr& tokens);

  /// Traces a kernel that routes all the tokens.
  void trace(const Choices& choices) const;
  /// Routes them all in the one block of a kernel.
  void route_all(const Choices& choices, int threads) const;

 private:
  /// That share a token.
  int lanes() const;
  void route(const Choices& choices, const T::Expr& first_token, int threads) const;
  T::Tile alloc(int threads, DType dtype, std::string_view name) const;
  void score(const T::Tile& scores) const;
  void keep_best_groups(const T::Tile& keys) const;

  const Router& router_;
  const int top_k_;
  const T::Expr tokens_;
  const T::Tensor logits_;
  const std::optional<T::Tensor> bias_;
  const T::Scalar scale_{"scale", T::f32};
};

}  // namespace tilejit::kernels
