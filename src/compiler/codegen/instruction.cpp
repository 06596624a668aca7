#include "compiler/codegen/instruction.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

namespace tilejit::codegen {
namespace {

using Role = Operand::Role;

constexpr std::size_t registers_a_line = 8;

bool is_written(const Operand& operand) { return operand.role <= Role::update; }

const Operand* find_role(const Instruction& instruction, Role role) {
  const auto found = std::ranges::find(instruction.operands, role, &Operand::role);
  return found == instruction.operands.end() ? nullptr : &*found;
}

char register_class(const Operand& operand) {
  if (operand.role == Role::immediate) return 'n';
  if (operand.role == Role::pointer) return 'l';
  if (operand.dtype == DType::f32) return operand.role == Role::bits ? 'r' : 'f';
  if (operand.dtype == DType::f64) return 'd';
  if (size_of(operand.dtype) == 8) return 'l';
  return size_of(operand.dtype) == 2 ? 'h' : 'r';
}

std::string parameter_of(const Operand& operand) {
  if (operand.role == Role::pointer) return fmt::format("const void* {}", operand.name);
  if (operand.count == 0) return fmt::format("{} {}", type_name(operand.dtype), operand.name);
  return fmt::format("{}{}* {}", is_written(operand) ? "" : "const ", type_name(operand.dtype), operand.name);
}

/// The C++ expression for each register of an operand.
std::vector<std::string> registers_of(const Operand& operand) {
  if (operand.dtype == DType::boolean) return {fmt::format("u32({})", operand.name)};
  if (operand.count == 0) return {std::string(operand.name)};
  std::vector<std::string> registers;
  registers.reserve(operand.count);
  const bool reinterpreted = operand.role == Role::bits && operand.dtype == DType::f32;
  for (int i = 0; i < operand.count; ++i) {
    const std::string item = fmt::format("{}[{}]", operand.name, i);
    registers.push_back(reinterpreted ? "__float_as_uint(" + item + ')' : item);
  }
  return registers;
}

std::string join_lines(const std::vector<std::string>& items, std::size_t items_a_line, std::string_view line_break) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i % items_a_line == 0 ? line_break : ", ";
    text += items[i];
  }
  return text;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

/// The parts of an asm statement.
class AsmStatement {
 public:
  explicit AsmStatement(const Instruction& instruction)
      : text_(instruction.text), guarded_(find_role(instruction, Role::guard) != nullptr), pure_(instruction.pure) {
    if (guarded_) text_.insert(0, "@guard ");
    // asm numbers the outputs first.
    for (const bool written : {true, false}) {
      for (const Operand& operand : instruction.operands) {
        if (is_written(operand) == written) add(operand);
      }
    }
  }

  std::string print() const {
    std::string text = text_.find(".reg") == std::string::npos ? text_ : "{ " + text_ + " }";
    replace_all(text, "\n", " \"\n      \"");
    const std::string outputs = join_lines(outputs_, registers_a_line, ",\n        ");
    const std::string inputs = join_lines(inputs_, registers_a_line, ",\n        ");
    const std::string_view gap = text.size() + outputs.size() + inputs.size() > 80 ? "\n      " : " ";
    return fmt::format("{}  asm{}(\"{}\"{}:{}:{}{});\n", zeros_, pure_ ? "" : " volatile", text, gap,
                       outputs.empty() ? "" : fmt::format(" {}{}", outputs, gap), inputs.empty() ? "" : ' ' + inputs,
                       pure_ ? "" : " : \"memory\"");
  }

 private:
  void add(const Operand& operand) {
    const bool zeroed = guarded_ && operand.role < Role::update;
    const std::string_view access = !is_written(operand) ? "" : zeroed || operand.role == Role::update ? "+" : "=";
    std::vector<std::string> numbers;
    for (const std::string& value : registers_of(operand)) {
      numbers.push_back(fmt::format("%{}", outputs_.size() + inputs_.size()));
      (access.empty() ? inputs_ : outputs_)
          .push_back(fmt::format("\"{}{}\"({})", access, register_class(operand), value));
    }
    if (zeroed) zeros_ += fmt::format("  {} = 0;\n", fmt::join(registers_of(operand), " = "));

    std::string spelling = join_lines(numbers, 2 * registers_a_line, ",\n");
    if (operand.count > 0) spelling = '{' + spelling + '}';
    if (operand.dtype == DType::boolean) {
      text_.insert(0, fmt::format(".reg .pred {0}; setp.ne.u32 {0}, {1}, 0;\n", operand.name, spelling));
      spelling = operand.name;
    }
    replace_all(text_, fmt::format("${}", operand.name), spelling);
  }

  std::string text_;
  bool guarded_;
  bool pure_;
  std::string zeros_;
  std::vector<std::string> outputs_;
  std::vector<std::string> inputs_;
};

/// One piece of text for each template parameter, or for each function parameter, joined by commas.
template <class Spell>
std::string list_of(const Instruction& instruction, bool immediates, Spell spell) {
  std::string text;
  for (const Operand& operand : instruction.operands) {
    if (operand.role == Role::result || (operand.role == Role::immediate) != immediates) continue;
    if (!text.empty()) text += ", ";
    text += spell(operand);
  }
  return text;
}

}  // namespace

Operand result(std::string_view name, DType dtype) { return {Role::result, name, dtype}; }
Operand input(std::string_view name, DType dtype, std::string argument) {
  return {Role::input, name, dtype, std::move(argument)};
}
Operand immediate(std::string_view name, int value) {
  return {Role::immediate, name, DType::i32, std::to_string(value)};
}

Instruction mnemonic(const std::string& opcode, std::string_view operand_text, std::vector<Operand> operands) {
  std::string name = opcode;
  for (const std::string_view noise : {".sync.aligned", "::cta", ".row.col"}) replace_all(name, noise, "");
  std::ranges::replace(name, '.', '_');
  return {name, fmt::format("{}{}{};", opcode, operand_text.empty() ? "" : " ", operand_text), std::move(operands)};
}

std::string_view type_name(DType dtype) {
  if (is_packed(dtype) || dtype == DType::e8m0) return is_signed_integer(dtype) ? "i8" : "u8";
  return dtype == DType::boolean ? "bool" : name_of(dtype);
}

std::string signature_of(const Instruction& instruction) {
  return fmt::format("{}({})", instruction.name, list_of(instruction, false, parameter_of));
}

std::string definition_of(const Instruction& instruction) {
  const std::string immediates =
      list_of(instruction, true, [](const Operand& operand) { return fmt::format("int {}", operand.name); });
  std::string body = AsmStatement(instruction).print();
  const Operand* const returned = find_role(instruction, Role::result);
  if (returned != nullptr) body = fmt::format("  {};\n{}  return {};\n", parameter_of(*returned), body, returned->name);
  return fmt::format("{}DEVICE {} {} {{\n{}}}", immediates.empty() ? "" : "template <" + immediates + "> ",
                     returned != nullptr ? type_name(returned->dtype) : "void", signature_of(instruction), body);
}

std::string call_of(const Instruction& instruction) {
  const auto argument = [](const Operand& operand) { return operand.argument; };
  const std::string immediates = list_of(instruction, true, argument);
  return fmt::format("tj::{}{}({})", instruction.name, immediates.empty() ? "" : '<' + immediates + '>',
                     list_of(instruction, false, argument));
}

}  // namespace tilejit::codegen
