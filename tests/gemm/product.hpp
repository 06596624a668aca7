// Runs kernels::Gemm on random data, and compares it with plain C++.
#pragma once
#include <functional>
#include <tilejit/kernels/gemm.hpp>

namespace tilejit::test {

struct Product {
  int m, n, k;
  DType dtype = DType::bf16;
  DType out = DType::f32;
  kernels::GemmOptions options = {.transpose_b = true};
  std::optional<DType> b_dtype = std::nullopt;
  std::optional<int> batch = std::nullopt;
  std::optional<std::vector<int>> group_sizes = std::nullopt;
  std::optional<DType> bias = std::nullopt;
  bool up = false;
  bool residual = false;
  bool in_place = false;                     ///< The residual is `out`.
  std::optional<DType> norm = std::nullopt;  ///< Of `norm_weight`.
  int alignment = 16;  ///< Bytes. A row of a matrix starts on the next multiple after the last one's end.
};

/// An operation with a lambda, and the same in C++.
struct OwnEpilogue {
  kernels::Gemm gemm = {};
  std::vector<Argument> extra = {};
  std::function<double(double value, int batch, int row, int column)> reference = nullptr;
};

/// Also checks that the gaps between rows, and rows outside every group, keep their contents.
void check_product(const Device& device, const Product& product, const OwnEpilogue& own = {});

}  // namespace tilejit::test
