#include "gemm/activations.hpp"
#include "tensor_if.hpp"
#include "training/trace.hpp"

namespace tilejit::kernels {
namespace {

T::Extents whole_matrix() { return {T::dynamic("rows"), T::dynamic("columns")}; }

void for_each_element(const std::function<void(const T::Expr&, const T::Expr&)>& visit) {
  constexpr int rows = 8, columns = 256;
  for (auto [column, row] : T::Kernel(T::ceildiv(T::dynamic("columns"), columns), T::ceildiv(T::dynamic("rows"), rows),
                                      {.order = T::BlockOrder::linear, .early_start = true})) {
    for (auto [i, j] : T::Parallel(rows, columns)) visit(row * rows + i, column * columns + j);
  }
}

}  // namespace

void trace(const ActivationParameters<Activate>& parameters) {
  const T::Tensor x("x", whole_matrix(), parameters.dtype), out("out", whole_matrix(), parameters.dtype);
  const auto up = tensor_if(parameters.gated, "up", whole_matrix(), parameters.dtype, {});
  for_each_element([&](const T::Expr& i, const T::Expr& j) {
    const auto value = activated(T::cast(T::f32, x(i, j)), parameters.function, T::f32);
    out(i, j) = up ? value * (*up)(i, j) : value;
  });
}

void trace(const ActivationParameters<ActivateBackward>& parameters) {
  const DType dtype = parameters.dtype;
  const T::Tensor x("x", whole_matrix(), dtype), out_gradient("out_gradient", whole_matrix(), dtype);
  const T::Tensor x_gradient("x_gradient", whole_matrix(), dtype);
  const auto up = tensor_if(parameters.gated, "up", whole_matrix(), dtype, {});
  const auto up_gradient = tensor_if(parameters.gated, "up_gradient", whole_matrix(), dtype, {});
  for_each_element([&](const T::Expr& i, const T::Expr& j) {
    const T::Expr value = T::cast(T::f32, x(i, j)), gradient = out_gradient(i, j);
    const auto through_gate = up ? gradient * (*up)(i, j) : gradient;
    if (up) (*up_gradient)(i, j) = gradient * activated(value, parameters.function, T::f32);
    x_gradient(i, j) = through_gate * slope_of(value, parameters.function);
  });
}

}  // namespace tilejit::kernels
