#include "moe/combine.hpp"

#include "tensor_if.hpp"

namespace tilejit::kernels {

Combining::Combining(const CombineParameters& parameters, const T::Expr& tokens)
    : parameters_(parameters),
      tokens_(tokens),
      residual_(tensor_if(parameters.residual, "residual", {tokens, parameters.length}, parameters.dtype, {})),
      out_("out", {tokens, parameters.length}, parameters.dtype) {}

void Combining::trace(const T::Buffer& x, const T::Expr& height, const T::Buffer& places,
                      const T::Buffer& weights) const {
  constexpr int threads = 128;
  const int width = threads * 16 / size_of(parameters_.dtype);
  for (auto [chunk, token] : T::Kernel(T::ceildiv(parameters_.length, width), tokens_,
                                       {.threads = threads, .order = T::BlockOrder::linear, .early_start = true})) {
    for (auto j : T::Parallel(width)) {
      const auto column = chunk * width + j;
      std::optional<T::Expr> sum(residual_ ? T::cast(T::f32, (*residual_)(token, column)) : T::Expr(0.0F));
      for (int choice = 0; choice < parameters_.top_k; ++choice) {
        const T::Expr place = places(token, choice);
        sum.emplace(T::fma(T::select(place >= 0 && place < height, T::cast(T::f32, weights(token, choice)), 0),
                           x(place, column), *sum));
      }
      out_(token, column) = *sum;
    }
  }
}

}  // namespace tilejit::kernels
