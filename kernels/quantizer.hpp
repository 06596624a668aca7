#pragma once
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// The arithmetic of symmetric quantization to 8 bits.
struct Quantizer {
  /// For values whose largest magnitude is `top`. A NaN there stays one, since an i8 can't hold it.
  T::Expr scale_for(const T::Expr& top) const {
    constexpr float least_top = 1e-10F;
    const float largest_code = dtype == T::i8 ? 127 : dtype == T::e4m3 ? 448 : 57344;
    const auto scale = T::max(top, least_top, {.propagate_nan = true}) / largest_code;
    if (!power_of_two) return scale;
    const auto rounded_up = T::reinterpret(T::f32, (T::reinterpret(T::u32, scale) + 0x7f'ffff) & 0x7f80'0000);
    return T::max(scale, rounded_up, {.propagate_nan = true});
  }

  /// For a store in the dtype.
  T::Expr code_for(const T::Expr& value, const T::Expr& one_over_scale) const {
    return dtype == T::i8 ? T::round(value * one_over_scale) : value * one_over_scale;
  }

  DType dtype;
  bool power_of_two;
};

}  // namespace tilejit::kernels
