#pragma once
#include "compiler/thread/module.hpp"

namespace tilejit::thread {

/// Sets apart what becomes a constant once loops are unrolled, where the CUDA compiler wouldn't find it. With `j`
/// unrolled and `tid` in [0, 128):
///
///   X + (j * 1024 + tid * 8)   ->   X + tid * 8 + j * 1024
///   tid + j * 128 < 4095       ->   j * 128 <= 3967 || tid + j * 128 < 4095
///
/// Added last, and to the pointer, a step becomes the instruction's immediate; inside a 32-bit sum it would cost each
/// access a widening multiply and a pair of registers. And the compiler doesn't know our ranges. It would keep a
/// predicate for every step, run out of them, and then wait for each load before it issues the next.
Kernel expose_constants(Kernel kernel);

}  // namespace tilejit::thread
