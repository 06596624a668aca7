#include "inspect/sim/machine/assembler.hpp"

#include "base/math.hpp"

namespace tilejit::sim {

Assembler::Assembler(Launch& launch, const BoundCall& call)
    : launch_(launch), terms_([this](const ir::Expr& expr) {
        return expr->op == ir::Op::load ? compile_load(expr) : compile_uniform(expr);
      }) {
  const thread::Kernel& kernel = launch.kernel;
  ensure(kernel.parameters.size() == kernel.plan.parameters.size(), "a kernel's parameters don't fit its plan");
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    bind_parameter(kernel.plan.parameters[i], kernel.parameters[i], call);
  }
  terms_.define(kernel.block_count, launch.blocks);
  launch.shared_base_slot = terms_.bind(kernel.shared_base);
  launch.thread_index_slot = terms_.bind(kernel.thread_index);
  launch.block_index_slot = terms_.bind(kernel.block_index);
}

void Assembler::bind_parameter(const KernelParameter& source, const thread::Parameter& parameter,
                               const BoundCall& call) {
  const auto define = [&](Bits bits) { terms_.define(parameter.var, load_bits(&bits, parameter.var->dtype)); };
  switch (source.kind) {
    case KernelParameter::Kind::pointer:
      pointers_[parameter.buffer.get()] = &launch_.arguments.at(source.index);
      if (parameter.read_only) read_only_.push_back(&launch_.arguments[source.index]);
      return;
    case KernelParameter::Kind::stride: return define(call.arguments[source.index].strides[source.dim]);
    case KernelParameter::Kind::extent: return define(call.arguments[source.index].shape[source.dim]);
    case KernelParameter::Kind::scalar: return define(call.arguments[source.index].scalar);
    case KernelParameter::Kind::value: return define(call.values[source.index]);
    case KernelParameter::Kind::tensor_map: return;
  }
}

void Assembler::begin(std::string_view instruction, Features needs) {
  instruction_ = instruction;
  require(launch_.target.features.contains(needs), "the target doesn't have it");
}

std::size_t Assembler::emit(Quorum quorum, std::function<void(Thread&)> run) {
  launch_.steps.push_back({terms_.where(), instruction_, quorum, std::move(run)});
  launch_.slots = terms_.slot_count();
  return launch_.steps.size() - 1;
}

void Assembler::require(bool holds, std::string_view rule) const {
  if (!holds) fail_at(terms_.where(), "invalid {} in {}: {}.", instruction_, launch_.kernel.plan.symbol, rule);
}

RegisterOperand Assembler::element(const thread::Registers& registers) {
  return {&array(registers.array), control(registers.index, "a register index"), size_of(registers.array->dtype), 1};
}

RegisterOperand Assembler::words(const thread::Registers& registers, int bytes) {
  require(bytes > 0 && bytes % word_bytes == 0, "registers move in whole words");
  return {&array(registers.array), control(registers.index, "a register index"), bytes, word_bytes};
}

MemoryOperand Assembler::memory(const thread::Address& address, Mode mode, Engine engine) {
  if (address.buffer->space != ir::Space::global) return shared(address, mode, engine);
  if (!address.buffer->fixed_strides.empty())
    pointers_[address.buffer.get()] =
        &launch_.addressed.try_emplace(address.buffer.get(), all_memory(address.buffer)).first->second;
  const auto found = pointers_.find(address.buffer.get());
  require(found != pointers_.end(), "its tensor is no parameter of the kernel");
  return {&site(mode, engine, *found->second), found->second, control(address.total(), "an address")};
}

MemoryOperand Assembler::shared(const thread::Address& address, Mode mode, Engine engine) {
  require(address.buffer->space == ir::Space::shared, "its address isn't in shared memory");
  const Origin unwritten = launch_.origins.of(address.buffer->name, address.buffer->where);
  launch_.sites.push_back({terms_.where(), instruction_, engine, mode, address.buffer->name, unwritten});
  return {&launch_.sites.back(), nullptr, control(address.total(), "an address")};
}

const Site& Assembler::site(Mode mode, Engine engine, std::string buffer) {
  return launch_.sites.emplace_back(Site{terms_.where(), instruction_, engine, mode, std::move(buffer)});
}

const Site& Assembler::site(Mode mode, Engine engine, const Argument& argument) {
  const bool read_only = std::ranges::any_of(
      read_only_, [&](const Argument* other) { return other->footprint.span() > 0 && argument.is_same_view(*other); });
  require(mode == Mode::read || (argument.written && !read_only), argument.name + " is marked read-only");
  return site(mode, engine, argument.name);
}

const TensorMap& Assembler::tensor_map(int index) const {
  require(index >= 0 && index < count_of(launch_.maps), "the plan has no such tensor map");
  return launch_.maps[index];
}

const RegisterArray& Assembler::declare(const ir::Buffer& array) {
  const auto bytes = static_cast<int>(bytes_for(array->dtype, product(ir::tile_shape(array))));
  const Origin unwritten = launch_.origins.of(array->name, array->where);
  launch_.arrays.push_back({array->name, array->dtype, launch_.register_bytes, bytes, unwritten});
  launch_.register_bytes += round_up(bytes, word_bytes);
  declared_.emplace_back(array.get(), &launch_.arrays.back());
  return launch_.arrays.back();
}

RegisterArray& Assembler::array(const ir::Buffer& array) {
  const auto found = std::find_if(declared_.rbegin(), declared_.rend(),
                                  [&](const auto& declared) { return declared.first == array.get(); });
  if (found == declared_.rend()) require(false, array->name + " is no register array in scope");
  return *found->second;
}

Term Assembler::compile_load(const ir::Expr& expr) {
  require(expr->operands.size() == 1, "a register array has one dimension");
  return Term::computed([source = element({expr->buffer, expr->operands[0]}), dtype = expr->dtype](Frame& frame) {
    return source(static_cast<Thread&>(frame)).load(dtype);
  });
}

Term Assembler::compile_uniform(const ir::Expr& expr) {
  return Term::computed([expr, operand = control(expr->operands[0], "a warp-uniform value")](Frame& frame) {
    auto& thread = static_cast<Thread&>(frame);
    const auto bits = static_cast<Bits>(operand(thread));
    const int number = thread.index - thread.machine->first_thread;
    std::vector<Machine::UniformValue>& values = thread.machine->uniform_values[number / warp_size];
    if (thread.uniform_values_seen == values.size()) values.push_back({expr.get(), bits, number});
    const Machine::UniformValue& first = values[thread.uniform_values_seen++];
    if (first.expr != expr.get()) fail("a warp-uniform value is computed where thread {} has diverged", first.thread);
    if (first.bits != bits) {
      fail("a value that should be uniform in the warp is {} here and {} in thread {}", static_cast<std::int64_t>(bits),
           static_cast<std::int64_t>(first.bits), first.thread);
    }
    return Value{bits};
  });
}

}  // namespace tilejit::sim
