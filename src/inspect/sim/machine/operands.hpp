// The operands of instructions, compiled.
#pragma once
#include "inspect/sim/machine/cluster.hpp"

namespace tilejit::sim {

/// An integer or boolean that decides what a thread does, and so must be defined.
struct ControlOperand {
  Term term;
  std::string_view use;

  std::int64_t operator()(Thread& thread) const {
    const Value value = term(thread);
    thread.machine->require_defined(value.origin, use);
    return value.integer();
  }
};

struct RegisterOperand {
  const RegisterArray* array;
  ControlOperand index;
  int bytes;
  int alignment;

  RegisterRange range(Thread& thread) const {
    const std::int64_t start = index(thread) * size_of(array->dtype);
    if (start < 0 || start + bytes > array->bytes || (start & (alignment - 1)) != 0) fail_range(start);
    return {array, array->offset + static_cast<int>(start), bytes};
  }

  Bytes operator()(Thread& thread) const { return thread.registers.use(range(thread)); }

  [[noreturn]] void fail_range(std::int64_t start) const;
};

struct MemoryOperand {
  const Site* site;
  Argument* argument;  ///< Null for shared memory.
  ControlOperand offset;

  /// Makes the access and gives its bytes.
  Bytes operator()(Thread& thread, int bytes, int alignment) const {
    return (*this)(thread, bytes, alignment, thread.machine->order.stamp(thread.index, *site));
  }
  Bytes operator()(Thread& thread, int bytes, int alignment, const Access& access) const;

  /// Where an element of a tensor lies, without touching it.
  const std::byte* locate(Thread& thread) const { return argument->data + offset(thread) * size_of(argument->dtype); }

  /// Throws if data of this origin is about to leave the block.
  void check_stored(const Thread& thread, Origin origin) const {
    if (argument != nullptr) thread.machine->require_defined(origin, "a store to ", argument->name);
  }
};

}  // namespace tilejit::sim
