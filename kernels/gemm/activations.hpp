#pragma once
#include <tilejit/kernels/gemm.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// Of an f32. `out` is the dtype that it will be stored in, which says how exact it must be.
T::Expr activated(const T::Expr& x, GemmActivation activation, DType out);
/// Its derivative.
T::Expr slope_of(const T::Expr& x, GemmActivation activation);

}  // namespace tilejit::kernels
