// PTX as a typed inline function.
//
//   {"ld_shared_f32", "ld.shared.f32 $value, [$address];", {result("value", f32), input("address", i32, "p + 4")}}
//
// is defined as `f32 ld_shared_f32(i32 address) {...}` and called as `tj::ld_shared_f32(p + 4)`.
#pragma once
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"

namespace tilejit::codegen {

struct Operand {
  enum class Role : std::uint8_t {
    result,     ///< Returned.
    output,     ///< Registers that are overwritten.
    update,     ///< Registers that are read and written.
    input,      ///< A value, or registers that are read. A boolean becomes a predicate with the operand's name.
    bits,       ///< Registers that are read as 32-bit words, even if they hold floats.
    pointer,    ///< A global or generic address.
    immediate,  ///< A template argument.
    guard,      ///< Where it is false the instruction doesn't run, and the result and outputs are zeros.
  };
  Role role;
  std::string_view name;  ///< No prefix of another operand's.
  DType dtype = DType::i32;
  std::string argument;
  int count = 0;  ///< Above 0, `argument` points to this many registers, which print as a vector in braces.
};

Operand result(std::string_view name, DType dtype);
Operand input(std::string_view name, DType dtype, std::string argument);
Operand immediate(std::string_view name, int value);

struct Instruction {
  std::string name;  ///< With the operands' types it determines `text`.
  std::string text;  ///< `$name` stands for an operand. Statements are separated by newlines.
  std::vector<Operand> operands;
  bool pure = false;  ///< Otherwise it stays in program order with the rest of its kind.
};

/// An instruction that is named after its opcode: `mnemonic("ld.shared.f32", "$value, [$address]", ...)`.
Instruction mnemonic(const std::string& opcode, std::string_view operand_text, std::vector<Operand> operands);

/// The C++ spelling of a dtype in generated code.
std::string_view type_name(DType dtype);

/// The name and parameter list, which tell one wrapper from another.
std::string signature_of(const Instruction& instruction);
std::string definition_of(const Instruction& instruction);
std::string call_of(const Instruction& instruction);

}  // namespace tilejit::codegen
