#pragma once
#include <tilejit/parameter_struct.hpp>

/// Clamps a matrix of any number of rows, in place. This struct is all that `serve` knows of the kernel.
struct Clip {
  static constexpr tilejit::KernelInterface interface {
    "clip", 1
  };

  static void list(auto& self, auto&& parameter) {
    parameter(self.width, "N");
    parameter(self.limit, "limit", 8);
    parameter(self.dtype, "dtype", tilejit::DType::bf16);
  }

  void check(std::string_view /*kernel*/) const {
    if (!(limit >= 0)) throw tilejit::Error("clip: the limit must not be negative.");
  }

  int width;
  float limit;
  tilejit::DType dtype;
};

const tilejit::Jit& clip();
