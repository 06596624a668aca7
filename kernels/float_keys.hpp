// Integers that have the order of the floats that they stand for.
#pragma once
#include <limits>
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// Reverses the order of negative floats' bits, and undoes that.
inline T::Expr flipped(const T::Expr& bits) { return bits ^ (bits >> 31 & std::numeric_limits<int>::max()); }

/// Of an f32 that is no NaN. Both zeros have one key.
inline T::Expr key_of_number(const T::Expr& value) { return flipped(T::reinterpret(T::i32, value + 0)); }
inline T::Expr number_of_key(const T::Expr& key) { return T::reinterpret(T::f32, flipped(key)); }

}  // namespace tilejit::kernels
