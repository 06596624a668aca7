#pragma once
#include <tilejit/kernels/training.hpp>

#include "gemm/host/parameters.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(ActivateArguments, x, out, up);
TILEJIT_FIELDS(ActivateBackwardArguments, x, out_gradient, x_gradient, up, up_gradient);
TILEJIT_FIELDS(ActivateOptions, activation);
TILEJIT_FIELDS(GroupedGemmBackwardArguments, a, out_gradient, group_sizes, b_gradient);

struct Activation {
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.function, "activation", GemmActivation::none);
    parameter(self.gated, "up", false);
  }
  void check(std::string_view operation) const;

  DType dtype;
  GemmActivation function;
  bool gated;
};

template <class Ready>
struct ActivationParameters : Activation {
  using Operation = Ready;
  static constexpr KernelInterface interface {
    Ready::name, 1
  };
};

struct GroupedGemmBackwardParameters {
  using Operation = GroupedGemmBackward;
  static constexpr KernelInterface interface {
    GroupedGemmBackward::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.n, "N");
    parameter(self.k, "K");
  }
  void check(std::string_view operation) const;

  DType dtype;
  int n, k;
};

}  // namespace tilejit::kernels
