#include "inspect/sim/machine/operands.hpp"

namespace tilejit::sim {

void RegisterOperand::fail_range(std::int64_t start) const {
  const int size = size_of(array->dtype);
  if (start % alignment != 0) fail("misaligned registers: element {} of {} starts no word", start / size, array->name);
  fail("out-of-bounds registers: {} bytes from element {} of {}, which has {}", bytes, start / size, array->name,
       array->bytes / size);
}

Bytes MemoryOperand::operator()(Thread& thread, int bytes, int alignment, const Access& access) const {
  Machine& machine = *thread.machine;
  const Observer observer = machine.order.observer(thread.index);
  if (argument == nullptr) return machine.shared(offset(thread), bytes, alignment, access, observer);
  const auto byte_offset = static_cast<std::int64_t>(static_cast<Bits>(offset(thread)) * size_of(argument->dtype));
  return machine.global(*argument, byte_offset, bytes, alignment, access, observer);
}

}  // namespace tilejit::sim
