// Constants and conversions, as CUDA expressions.
#pragma once
#include <cstdint>
#include <string>

#include "compiler/codegen/prelude.hpp"

namespace tilejit::codegen {

/// C++'s, loosest first.
enum class Precedence : std::uint8_t {
  // clang-format off
  conditional, logical_or, logical_and, bit_or, bit_xor, bit_and, comparison, shift, sum, product, unary, primary,
  // clang-format on
};

/// An expression whose C++ type is exactly that of its dtype.
struct Code {
  std::string text;
  Precedence precedence = Precedence::primary;

  /// In parentheses if it binds more loosely than `needed`.
  std::string at(Precedence needed) const { return precedence < needed ? '(' + text + ')' : text; }
};

/// Exact to the bit, and with no decimal point for a locale to misread.
Code print_constant(DType dtype, Bits bits);

/// Does what `convert` does.
Code print_cast(Prelude& prelude, const Code& value, DType from, DType to);

Code print_reinterpret(const Code& value, DType from, DType to);

}  // namespace tilejit::codegen
