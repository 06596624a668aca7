// The tensor cores' instructions.
#include "compiler/codegen/ptx.hpp"

namespace tilejit::codegen {
namespace {

using Role = Operand::Role;

constexpr int word_bytes = 4;

/// "f32.bf16.bf16".
std::string product_types(DType c, DType a, DType b) {
  return fmt::format("{}.{}.{}", ptx_type(c), factor_type(a), factor_type(b));
}

}  // namespace

std::string print_call(Context& context, const thread::LoadMatrix& load) {
  return context.prelude.call(mnemonic(
      fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16", load.matrices, load.transpose ? ".trans" : ""),
      "$target, [$row]",
      {registers_operand(context, Role::output, "target", load.target, load.matrices * word_bytes),
       address_operand(context, "row", load.row)}));
}

std::string print_call(Context& context, const thread::StoreMatrix& store) {
  return context.prelude.call(
      mnemonic(copy_opcode(CopyKind::stmatrix, context.prelude.features(),
                           fmt::format("x{}{}", store.matrices, store.transpose ? ".trans" : "")),
               "[$row], $source",
               {address_operand(context, "row", store.row),
                registers_operand(context, Role::input, "source", store.source, store.matrices * word_bytes)}));
}

std::string print_call(Context& context, const thread::Mma& mma) {
  const DType a = mma.a.array->dtype;
  const DType c = mma.c.array->dtype;
  const MmaForm& form = mma_form(mma_sync_instruction, a, mma.b.array->dtype);
  return context.prelude.call(mnemonic(fmt::format("{}.{}.row.col.{}.{}", form.instruction->opcode, form.shape_name(8),
                                                   product_types(c, a, mma.b.array->dtype), ptx_type(c)),
                                       "$c, $a, $b, $c",
                                       {registers_operand(context, Role::update, "c", mma.c, 4 * word_bytes),
                                        registers_operand(context, Role::bits, "a", mma.a, 4 * word_bytes),
                                        registers_operand(context, Role::bits, "b", mma.b, 2 * word_bytes)}));
}

std::string print_call(Context& context, const thread::Wgmma& wgmma) {
  const MmaForm& form = mma_form(wgmma_instruction, wgmma.a_type, wgmma.b_type);
  const bool a_in_registers = wgmma.a.array != nullptr;
  std::vector<Operand> operands = {registers_operand(context, Role::update, "c", wgmma.c, wgmma.n / 2 * word_bytes),
                                   a_in_registers ? registers_operand(context, Role::bits, "a", wgmma.a, 4 * word_bytes)
                                                  : value_operand(context, "a", wgmma.a_descriptor),
                                   value_operand(context, "b", wgmma.b_descriptor),
                                   value_operand(context, "keep_c", wgmma.accumulate)};

  if (wgmma.twin)
    operands[2].argument +=
        fmt::format(" + (::gridDim.z - 1) * {}", print_expr(context, wgmma.twin).at(Precedence::primary));

  std::string options = is_float(wgmma.a_type) ? ", 1, 1" : "";  // neither factor is negated
  if (form.transposes) {
    if (!a_in_registers) operands.push_back(immediate("transpose_a", static_cast<int>(wgmma.a_mn_major)));
    operands.push_back(immediate("transpose_b", static_cast<int>(wgmma.b_mn_major)));
    options += a_in_registers ? ", $transpose_b" : ", $transpose_a, $transpose_b";
  } else {
    ensure(!wgmma.a_mn_major && !wgmma.b_mn_major, "wgmma transposes only 16-bit operands");
  }

  const std::string shape = form.shape_name(wgmma.n);
  return context.prelude.call(
      {fmt::format("wgmma_{}_{}_{}", shape, factor_type(wgmma.a_type), factor_type(wgmma.b_type)),
       fmt::format("{}.{}.{}\n$c,\n$a, $b, $keep_c{};", form.instruction->opcode, shape,
                   product_types(wgmma.c.array->dtype, wgmma.a_type, wgmma.b_type), options),
       std::move(operands)});
}

}  // namespace tilejit::codegen
