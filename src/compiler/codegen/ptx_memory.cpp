// Loads, stores, atomics and asynchronous copies.
#include <algorithm>
#include <array>

#include "compiler/codegen/ptx.hpp"
#include "compiler/ir/arithmetic.hpp"

namespace tilejit::codegen {
namespace {

using Role = Operand::Role;

bool is_global(const thread::Address& address) { return address.buffer->space == ir::Space::global; }
std::string_view space_of(const thread::Address& address) { return is_global(address) ? "global" : "shared"; }

// L2 policies.
constexpr Bits evict_normal = 0x1000000000000000;
constexpr Bits evict_first = 0x12F0000000000000;

std::string load_opcode(const Context& context, const thread::Address& source) {
  const bool read_only = std::ranges::any_of(context.kernel.parameters, [&](const thread::Parameter& parameter) {
    return parameter.buffer == source.buffer && parameter.read_only;
  });
  return fmt::format("ld.{}{}", space_of(source), read_only ? ".nc" : "");
}

/// A scalar is moved as this type. PTX has no 8-bit registers, and C++ converts to and from the 16-bit one.
DType carrier_of(DType dtype) { return size_of(dtype) < 4 ? DType::u16 : dtype; }
std::string_view memory_type(DType dtype) { return size_of(dtype) == 1 ? "u8" : ptx_type(carrier_of(dtype)); }

std::string vector_type(const Operand& registers) {
  const std::string_view type = ptx_type(registers.dtype);
  return registers.count == 1 ? std::string(type) : fmt::format("v{}.{}", registers.count, type);
}

std::string call_guarded(Context& context, Instruction instruction, const ir::Expr& guard) {
  if (guard && ir::as_integer(guard) != 1) {
    instruction.operands.push_back({Role::guard, "guard", DType::boolean, print_expr(context, guard).text});
  }
  return context.prelude.call(instruction);
}

std::string_view atomic_name(ir::Op op) {
  ensure(op == ir::Op::add || op == ir::Op::min || op == ir::Op::max, "an atomic is no add, min or max");
  return op == ir::Op::add ? "add" : op == ir::Op::min ? "min" : "max";
}

/// The end of the opcode, or nothing where the target has no such atomic.
std::string native_atomic(ir::Op op, DType dtype, Features features) {
  const bool adds = op == ir::Op::add;
  if (is_integer(dtype) && size_of(dtype) >= 4) {
    return fmt::format("{}.{}", atomic_name(op), adds && dtype == DType::i64 ? "u64" : ptx_type(dtype));
  }
  if (adds && size_of(dtype) >= 4) return fmt::format("add.{}", dtype);
  if (adds && (dtype == DType::f16 || (dtype == DType::bf16 && features.contains({Feature::bf16_atomics})))) {
    return fmt::format("add.noftz.{}", dtype);
  }
  return {};
}

/// A function `name(address, value, guard)` that retries a compare-and-swap.
std::string atomic_loop(const Context& outer, const thread::Atomic& atomic, const std::string& name) {
  const DType dtype = atomic.value->dtype;
  ensure(size_of(dtype) > 1, "there are no 8-bit atomics");
  const DType word = size_of(dtype) == 2 ? DType::u16 : size_of(dtype) == 4 ? DType::u32 : DType::u64;
  Context context{outer.prelude, outer.kernel};
  const ir::Var expected = ir::make_var("expected", word);
  const ir::Var value = ir::make_var("value", dtype);
  for (const ir::Var& var : {expected, value}) context.names.bind(var.get(), var->name);

  const ir::Expr previous = ir::reinterpret(dtype, ir::ref(expected));
  const DType wide = arithmetic_type(dtype);
  const ir::Expr combined = ir::apply(atomic.op, {ir::cast(wide, previous), ir::cast(wide, ir::ref(value))});
  const Operand address{is_global(atomic.target) ? Role::pointer : Role::input, "address", DType::u32, "address"};
  const std::string_view space = space_of(atomic.target);
  const std::string load = context.prelude.call(
      mnemonic(fmt::format("ld.volatile.{}.{}", space, word), "$value, [$address]", {result("value", word), address}));
  const std::string swap = context.prelude.call(
      mnemonic(fmt::format("atom.{}.cas.b{}", space, bits_of(word)), "$found, [$address], $expected, $desired",
               {result("found", word), address, input("expected", word, "expected"),
                value_operand(context, "desired", ir::reinterpret(word, ir::cast(dtype, combined)))}));
  return fmt::format(R"(DEVICE {0} {1}({2} address, {0} value, bool guard) {{
  if (!guard) return 0;
  for ({3} expected = {4};;) {{
    const {3} found = {5};
    if (found == expected) return {6};
    expected = found;
  }}
}})",
                     dtype, name, is_global(atomic.target) ? "void*" : "u32", word, load, swap,
                     print_expr(context, previous).text);
}

Operand map_operand(const Context& context, int map) {
  return {Role::pointer, "map", DType::u64, '&' + context.names.of(&context.kernel.plan.tensor_maps.at(map))};
}

/// Appends the map and the coordinates to `operands`, and returns how an instruction spells them.
std::string add_box(Context& context, int map, const std::vector<ir::Expr>& coordinates,
                    std::vector<Operand>& operands) {
  constexpr std::array<std::string_view, 5> names = {"x", "y", "z", "u", "v"};
  operands.push_back(map_operand(context, map));
  std::string text;
  for (std::size_t i = 0; i < coordinates.size(); ++i) {
    operands.push_back(value_operand(context, names.at(i), coordinates[i]));
    text += fmt::format("{}${}", i == 0 ? "" : ", ", names[i]);
  }
  return fmt::format("[$map, {{{}}}]", text);
}

}  // namespace

std::string copy_opcode(CopyKind kind, Features features, std::string_view variant) {
  const CopyForm* const form = copy_form(kind, features);
  ensure(form != nullptr, "a copy needs a feature that the target lacks");
  return fmt::format(fmt::runtime(form->opcode), variant);
}

std::string print_call(Context& context, const thread::Read& read) {
  const DType dtype = read.result->dtype;
  return call_guarded(
      context,
      mnemonic(fmt::format("{}.{}", load_opcode(context, read.source), memory_type(dtype)), "$value, [$address]",
               {result("value", carrier_of(dtype)), address_operand(context, "address", read.source)}),
      read.guard);
}

std::string print_call(Context& context, const thread::Write& write) {
  const DType dtype = write.value->dtype;
  return call_guarded(
      context,
      mnemonic(fmt::format("st.{}.{}", space_of(write.target), memory_type(dtype)), "[$address], $value",
               {address_operand(context, "address", write.target),
                input("value", carrier_of(dtype), print_expr(context, write.value).text)}),
      write.guard);
}

std::string print_call(Context& context, const thread::ReadVector& read) {
  const Operand target = registers_operand(context, Role::output, "target", read.target, std::max(read.bytes, 4));
  return call_guarded(
      context,
      mnemonic(fmt::format("{}.{}", load_opcode(context, read.source), read.bytes == 2 ? "u16" : vector_type(target)),
               "$target, [$address]", {target, address_operand(context, "address", read.source)}),
      read.guard);
}

std::string print_call(Context& context, const thread::WriteVector& write) {
  const Operand source = registers_operand(context, Role::input, "source", write.source, write.bytes);
  return call_guarded(context,
                      mnemonic(fmt::format("st.{}.{}", space_of(write.target), vector_type(source)),
                               "[$address], $source", {address_operand(context, "address", write.target), source}),
                      write.guard);
}

std::string print_call(Context& context, const thread::Atomic& atomic) {
  const DType dtype = atomic.value->dtype;
  const std::string_view space = space_of(atomic.target);
  const Operand address = address_operand(context, "address", atomic.target);
  const Operand value = value_operand(context, "value", atomic.value);
  const bool swaps = atomic.op == ir::Op::exchange;
  const std::string native = swaps ? fmt::format("{}.b{}", atomic.expected ? "cas" : "exch", bits_of(dtype))
                                   : native_atomic(atomic.op, dtype, context.prelude.features());
  if (native.empty()) {
    ensure(!atomic.order, "a flag is no integer");
    const std::string name = fmt::format("atomic_{}_{}_{}", space, atomic_name(atomic.op), dtype);
    context.prelude.define(name, [&] { return atomic_loop(context, atomic, name); });
    return fmt::format("tj::{}({}, {}, {})", name, address.argument, value.argument,
                       atomic.guard ? print_expr(context, atomic.guard).text : "true");
  }
  const auto [acquires, releases] = atomic.order;
  const std::string suffix = fmt::format("{}{}.{}",
                                         acquires   ? (releases ? "acq_rel.gpu." : "acquire.gpu.")
                                         : releases ? "release.gpu."
                                                    : "",
                                         space, native);
  if (atomic.expected) {
    return call_guarded(
        context,
        mnemonic("atom." + suffix, "$previous, [$address], $expected, $value",
                 {result("previous", dtype), address, value_operand(context, "expected", atomic.expected), value}),
        atomic.guard);
  }
  // Only the form with a result can acquire or exchange.
  Instruction instruction =
      atomic.previous || acquires || swaps
          ? mnemonic("atom." + suffix, "$previous, [$address], $value", {result("previous", dtype), address, value})
          : mnemonic("red." + suffix, "[$address], $value", {address, value});
  return call_guarded(context, std::move(instruction), atomic.guard);
}

std::string print_call(Context& context, const thread::AddVector& add) {
  const DType dtype = add.target.buffer->dtype;
  Operand source = registers_operand(context, Role::input, "source", add.source, add.bytes);
  const std::string vector = source.count > 1 ? fmt::format("v{}.", source.count) : "";
  const std::string type = dtype == DType::f32 ? vector + "f32" : fmt::format("noftz.{}{}x2", vector, dtype);
  if (source.count == 1) source = input("source", source.dtype, fmt::format("*({})", source.argument));  // no braces
  return call_guarded(context,
                      mnemonic(copy_opcode(CopyKind::vector_atomics, context.prelude.features(), type),
                               "[$address], $source", {address_operand(context, "address", add.target), source}),
                      add.guard);
}

std::string print_call(Context& context, const thread::AwaitFlag& wait) {
  return context.prelude.call(
      {wait.exactly ? "wait_for" : "wait_at_least",
       fmt::format(".reg .pred done;\n.reg .{0} seen;\nretry: ld.acquire.gpu.global.{0} seen, [$flag];\n"
                   "setp.{1}.{0} done, seen, $value;\n@!done bra retry;",
                   ptx_type(wait.value->dtype), wait.exactly ? "eq" : "ge"),
       {address_operand(context, "flag", wait.flag), value_operand(context, "value", wait.value)}});
}

std::string print_call(Context& context, const thread::AsyncCopy& copy) {
  // Only the 16-byte form can pass by L1.
  const std::string_view cache = copy.bytes == 16 ? "cg" : "ca";
  const bool whole = ir::as_integer(copy.source_bytes) == copy.bytes;
  Instruction instruction{
      fmt::format("cp_async_{}", copy.bytes),
      fmt::format("{} [$target], [$source], {}{};", copy_opcode(CopyKind::cp_async, context.prelude.features(), cache),
                  copy.bytes, whole ? "" : ", $valid_bytes"),
      {address_operand(context, "target", copy.target), address_operand(context, "source", copy.source)}};
  if (!whole) instruction.operands.push_back(value_operand(context, "valid_bytes", copy.source_bytes));
  return context.prelude.call(instruction);
}

std::string print_call(Context& context, const thread::TmaLoad& load) {
  std::vector<Operand> operands = {address_operand(context, "target", load.target)};
  const std::string box = add_box(context, load.map, load.coordinates, operands);
  operands.push_back(address_operand(context, "barrier", load.barrier));
  Instruction instruction{.name = "tma_load", .operands = std::move(operands)};
  std::string suffixes, extras;
  if (load.multicast) {
    const int blocks = context.kernel.plan.cluster;
    instruction.name += fmt::format("_for_{}_blocks", blocks);
    suffixes += ".multicast::cluster";
    extras += fmt::format(", {:#x}", (1 << blocks) - 1);
  }
  if (load.evict_first) {
    instruction.name += "_with_policy";
    const ir::Expr policy =
        ir::select(load.evict_first, ir::constant(DType::u64, evict_first), ir::constant(DType::u64, evict_normal));
    instruction.operands.push_back(value_operand(context, "policy", policy));
    suffixes += ".L2::cache_hint";
    extras += ", $policy";
  }
  // Only the form that names the cluster's shared memory can multicast.
  const Features features = load.multicast ? Features{Feature::tma} : context.prelude.features();
  const std::string opcode = copy_opcode(CopyKind::tma_load, features, std::to_string(load.coordinates.size()));
  instruction.text = fmt::format("{}{}\n[$target], {}, [$barrier]{};", opcode, suffixes, box, extras);
  return context.prelude.call(instruction);
}

std::string print_call(Context& context, const thread::TmaStore& store) {
  std::vector<Operand> operands;
  const std::string box = add_box(context, store.map, store.coordinates, operands);
  operands.push_back(address_operand(context, "source", store.source));
  const std::string opcode = copy_opcode(store.adds ? CopyKind::bulk_reduce : CopyKind::tma_store,
                                         context.prelude.features(), std::to_string(store.coordinates.size()));
  return context.prelude.call(
      {store.adds ? "tma_add" : "tma_store", fmt::format("{} {}, [$source];", opcode, box), std::move(operands)});
}

std::string print_call(Context& context, const thread::PrefetchMap& prefetch) {
  return context.prelude.call(mnemonic("prefetch.tensormap", "[$map]", {map_operand(context, prefetch.map)}));
}

}  // namespace tilejit::codegen
