#pragma once
#include <string>

#include "compiler/codegen/names.hpp"
#include "compiler/codegen/prelude.hpp"
#include "compiler/codegen/values.hpp"
#include "compiler/thread/module.hpp"

namespace tilejit::codegen {

/// What printing an instruction needs.
struct Context {
  Prelude& prelude;
  const thread::Kernel& kernel;
  Names names;
};

/// The C++ type of a register array's items: its own dtype, or u32 where narrower elements are packed.
constexpr DType register_type(DType dtype) { return size_of(dtype) < 4 ? DType::u32 : dtype; }

Code print_expr(Context& context, const ir::Expr& expr);

/// A pointer for a global buffer, a 32-bit address for a shared one.
std::string print_address(Context& context, const thread::Address& address);

/// A pointer to the register that holds the first element.
std::string print_registers(Context& context, const thread::Registers& registers);

Operand value_operand(Context& context, std::string_view name, const ir::Expr& value);
Operand address_operand(Context& context, std::string_view name, const thread::Address& address);
Operand registers_operand(Context& context, Operand::Role role, std::string_view name,
                          const thread::Registers& registers, int bytes);

}  // namespace tilejit::codegen
