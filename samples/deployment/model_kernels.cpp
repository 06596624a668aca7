// A kernel of your own, in a library that is also a plugin.
#include "model_kernels.hpp"

#include <tilejit/tilejit.h>

#include <tilejit/lang.hpp>

namespace T = tilejit::lang;

const tilejit::Jit& clip() {
  static const tilejit::Jit jit = tilejit::make_jit<Clip>("clip", [](const Clip& parameters) {
    const T::Expr rows = T::dynamic("rows");
    T::Tensor x("x", {rows, parameters.width}, parameters.dtype);
    for (auto row : T::Kernel(rows, {.threads = 128})) {
      for (auto j : T::Parallel(parameters.width)) x(row, j) = T::clamp(x(row, j), -parameters.limit, parameters.limit);
    }
  });
  return jit;
}

void tilejit_register_kernels() { tilejit::register_kernel(clip()); }
