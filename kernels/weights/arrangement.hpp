// Where a code lies in a packed block, and the way back.
//
// A lane's four words hold its registers of the tensor cores' left operand, in order. A register is a pair of
// neighbours along K. The two lie 16 bits apart, so that one mask extracts both.
#pragma once
#include <tilejit/lang.hpp>

#include "weights/host/packed_form.hpp"

namespace tilejit::kernels {

namespace T = lang;

class Arrangement {
 public:
  explicit Arrangement(const PackedForm& form)
      : kind_(form.kind), bits_(form.bits), word_depth_(form.block_depth() / 4) {}

  int pairs_in_word() const { return 16 / bits_; }

  // From a weight's row and column.
  T::Expr word_of(const T::Expr& n, const T::Expr& k) const {
    return (n % 8 * 4 + k % 8 / 2) * 4 + k / word_depth_ % 4;
  }
  T::Expr pair_of(const T::Expr& n, const T::Expr& k) const { return k % word_depth_ / 8 * 2 + n % 16 / 8; }

  // To those within its block.
  static T::Expr row_of(const T::Expr& word, int pair) { return word / 16 + pair % 2 * 8; }
  T::Expr column_of(const T::Expr& word, int pair, int half) const {
    return word % 4 * word_depth_ + word / 4 % 4 * 2 + (pair / 2 * 8 + half);
  }

  /// A code's bits in their place in the word. e4m3 is converted from neighbouring bytes.
  T::Expr placed(const T::Expr& code, int pair, int half) const {
    if (kind_ != CodeKind::e2m1) return code << shift_of(pair, half);
    const auto sign = code >> 3, magnitude = code & 7;
    return (pair < 3 ? (sign << 15 | magnitude << 6) >> 3 * pair
                     : sign << 14 | (magnitude & 6) << 9 | (magnitude & 1) << 13)
           << 16 * half;
  }

  /// The word, with a code of 4 or 8 bits at its low end.
  T::Expr field(const T::Expr& word, const T::Expr& pair, const T::Expr& half) const {
    return word >> shift_of(pair, half);
  }

  /// An e2m1 code at the low end of a 16-bit float's exponent, where it is `e2m1_bias` powers of two too small. Three
  /// pairs lie as bf16 has them but for a shift, and the fourth in the bits between.
  static T::Expr small_e2m1(const T::Expr& word, const T::Expr& pair, const T::Expr& half, DType dtype) {
    const auto as_bf16 =
        T::select(pair < 3, word << 3 * pair & 0x81c0'81c0U,
                  (word << 1 & 0x8000'8000U) | (word >> 3 & 0x0180'0180U) | (word >> 7 & 0x0040'0040U));
    const auto both = dtype == T::bf16 ? as_bf16 : (as_bf16 & 0x8000'8000U) + (as_bf16 & 0x01c0'01c0U) * 8;
    return T::reinterpret(dtype, T::cast(T::u16, both >> 16 * half & 0xffff));
  }
  static int e2m1_bias(DType dtype) { return dtype == T::bf16 ? 126 : 14; }

 private:
  template <class Index>
  Index shift_of(const Index& pair, const Index& half) const {
    return kind_ == CodeKind::e4m3 ? 16 * pair + 8 * half : bits_ * pair + 16 * half;
  }

  CodeKind kind_;
  int bits_;
  int word_depth_;
};

}  // namespace tilejit::kernels
