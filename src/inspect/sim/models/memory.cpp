// One thread's loads, stores and atomics.
#include "inspect/sim/models/models.hpp"

namespace tilejit::sim {
namespace {

void require_vector(int bytes, const Assembler& assembler) {
  assembler.require(bytes == 4 || bytes == 8 || bytes == 16, "it moves 4, 8 or 16 bytes");
}

void require_flag(const thread::Address& flag, Assembler& assembler) {
  const DType dtype = flag.buffer->dtype;
  assembler.require(flag.buffer->space == ir::Space::global && is_integer(dtype) && size_of(dtype) >= 4,
                    "a flag is a global integer of 32 or 64 bits");
  if (!assembler.launch().hand_overs) assembler.launch().hand_overs = std::make_unique<HandOvers>();
}

}  // namespace

void assemble(const thread::Read& read, Assembler& assembler) {
  assembler.begin("load");
  const DType dtype = read.source.buffer->dtype;
  assembler.require(read.result->dtype == dtype, "the dtypes differ");
  const ControlOperand guard = assembler.control(read.guard, "a guard");
  const MemoryOperand source = assembler.memory(read.source, Mode::read);
  assembler.emit([guard, source, dtype, slot = assembler.terms().bind(read.result)](Thread& thread) {
    thread.slots[slot] = guard(thread) != 0 ? source(thread, size_of(dtype), size_of(dtype)).load(dtype) : Value{};
  });
}

void assemble(const thread::Write& write, Assembler& assembler) {
  assembler.begin("store");
  const DType dtype = write.target.buffer->dtype;
  assembler.require(write.value->dtype == dtype, "the dtypes differ");
  assembler.emit([guard = assembler.control(write.guard, "a guard"),
                  target = assembler.memory(write.target, Mode::write), value = assembler.terms().compile(write.value),
                  dtype](Thread& thread) {
    if (guard(thread) == 0) return;
    const Value stored = value(thread);
    target.check_stored(thread, stored.origin);
    target(thread, size_of(dtype), size_of(dtype)).store(dtype, stored);
  });
}

void assemble(const thread::ReadVector& read, Assembler& assembler) {
  assembler.begin("load");
  const int filled = read.bytes == 2 ? word_bytes : read.bytes;
  require_vector(filled, assembler);
  assembler.emit([guard = assembler.control(read.guard, "a guard"), source = assembler.memory(read.source, Mode::read),
                  target = assembler.words(read.target, filled), bytes = read.bytes, filled](Thread& thread) {
    target(thread).clear(filled);
    if (guard(thread) != 0) target(thread).copy_from(source(thread, bytes, bytes), bytes);
  });
}

void assemble(const thread::WriteVector& write, Assembler& assembler) {
  assembler.begin("store");
  require_vector(write.bytes, assembler);
  assembler.emit([guard = assembler.control(write.guard, "a guard"),
                  target = assembler.memory(write.target, Mode::write),
                  source = assembler.words(write.source, write.bytes), bytes = write.bytes](Thread& thread) {
    if (guard(thread) == 0) return;
    const Bytes stored = source(thread);
    target.check_stored(thread, stored.origin(bytes));
    target(thread, bytes, bytes).copy_from(stored, bytes);
  });
}

void assemble(const thread::TestAlignment& test, Assembler& assembler) {
  assembler.begin("test of an address");
  require_vector(test.bytes, assembler);
  assembler.require(test.address.buffer->space == ir::Space::global, "it isn't in global memory");
  assembler.emit([address = assembler.memory(test.address, Mode::read), bytes = static_cast<std::uintptr_t>(test.bytes),
                  slot = assembler.terms().bind(test.result)](Thread& thread) {
    const auto base = reinterpret_cast<std::uintptr_t>(address.argument->data);
    const auto offset = static_cast<std::uintptr_t>(address.offset(thread)) * size_of(address.argument->dtype);
    thread.slots[slot] = {(base + offset) % bytes == 0 ? Bits{1} : Bits{0}};
  });
}

void assemble(const thread::Atomic& atomic, Assembler& assembler) {
  assembler.begin("atomic update");
  const DType dtype = atomic.target.buffer->dtype;
  assembler.require(atomic.value->dtype == dtype, "the dtypes differ");
  if (atomic.order) require_flag(atomic.target, assembler);
  const ControlOperand guard = assembler.control(atomic.guard, "a guard");
  const MemoryOperand target = assembler.memory(atomic.target, Mode::atomic);
  const Term value = assembler.terms().compile(atomic.value);
  const auto expected = atomic.expected ? std::optional(assembler.terms().compile(atomic.expected)) : std::nullopt;
  assembler.emit([expected, op = atomic.op, order = atomic.order, space = atomic.target.buffer->space, guard, target,
                  value, dtype, slot = assembler.terms().bind(atomic.previous)](Thread& thread) {
    thread.slots[slot] = {};
    if (guard(thread) == 0) return;
    std::optional<Flags>& flags = thread.machine->cluster.flags;
    if (order.acquires) flags.value().acquire(thread.index, target.locate(thread));
    const Bytes element = target(thread, size_of(dtype), size_of(dtype));
    if (order.releases) flags.value().release(thread.index, element.data);
    thread.slots[slot] = element.load(dtype);
    const Value result = expected ? swapped_if(thread.slots[slot], (*expected)(thread), value(thread))
                                  : combine_atomically(op, dtype, space, thread.slots[slot], value(thread));
    target.check_stored(thread, result.origin);
    element.store(dtype, result);
  });
}

void add_elements(Bytes sums, Bytes terms, int bytes, DType dtype, bool by_tma) {
  for (int at = 0; at < bytes; at += size_of(dtype)) {
    const Value sum = (sums + at).load(dtype), term = (terms + at).load(dtype);
    (sums + at).store(dtype, by_tma ? combine(ir::Op::add, dtype, sum, term)
                                    : combine_atomically(ir::Op::add, dtype, ir::Space::global, sum, term));
  }
}

void assemble(const thread::AddVector& add, Assembler& assembler) {
  const DType dtype = add.target.buffer->dtype;
  const bool is_f16_pair = dtype == DType::f16 && add.bytes == 4;
  assembler.begin("vector atomic", is_f16_pair ? Features{} : Features{Feature::vector_atomics});
  require_vector(add.bytes, assembler);
  assembler.require(add.target.buffer->space == ir::Space::global, "it isn't in global memory");
  assembler.require(dtype == DType::f16 || dtype == DType::bf16 || (dtype == DType::f32 && add.bytes > 4),
                    "it adds two or more of f16, bf16 or f32");
  assembler.require(add.source.array->dtype == dtype, "the dtypes differ");
  assembler.emit([guard = assembler.control(add.guard, "a guard"), target = assembler.memory(add.target, Mode::atomic),
                  source = assembler.words(add.source, add.bytes), bytes = add.bytes, dtype](Thread& thread) {
    if (guard(thread) == 0) return;
    const Bytes sums = target(thread, bytes, bytes);
    add_elements(sums, source(thread), bytes, dtype, false);
    target.check_stored(thread, sums.origin(bytes));
  });
}

void assemble(const thread::AwaitFlag& wait, Assembler& assembler) {
  assembler.begin("wait for a flag");
  const DType dtype = wait.flag.buffer->dtype;
  assembler.require(wait.value->dtype == dtype, "the dtypes differ");
  require_flag(wait.flag, assembler);
  assembler.launch().waits_for_blocks = true;
  assembler.emit([flag = assembler.memory(wait.flag, Mode::atomic), value = assembler.terms().compile(wait.value),
                  dtype, exactly = wait.exactly](Thread& thread) {
    if (CooperativeGrid* grid = thread.machine->launch.grid)
      grid->await(flag.locate(thread), dtype, value(thread), exactly);
    thread.machine->cluster.flags.value().acquire(thread.index, flag.locate(thread));
    const Value seen = flag(thread, size_of(dtype), size_of(dtype)).load(dtype);
    require_flag_reached(flag.argument->name, dtype, seen, value(thread), exactly, thread.machine->launch.origins);
  });
}

}  // namespace tilejit::sim
