// What stands for model_kernels.cpp in a program that has no compiler.
#include "model_kernels.hpp"

const tilejit::Jit& clip() {
  static const tilejit::Jit jit = tilejit::make_jit_without_source<Clip>("clip");
  return jit;
}
