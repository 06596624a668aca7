// Control flow, and the statements that touch nothing but a thread's own registers.
#include "inspect/sim/models/models.hpp"

namespace tilejit::sim {
namespace {

void assemble(const thread::Block& block, Assembler& assembler);

void assemble(const thread::Comment& /*comment*/, Assembler& /*assembler*/) {}

void assemble(const thread::Pin& pin, Assembler& assembler) {
  assembler.begin("pin");
  assembler.array(pin.array);
}

void assemble(const thread::Check& check, Assembler& assembler) {
  assembler.begin("check");
  assembler.emit([condition = assembler.control(check.condition, "an index or an expectation"),
                  line = PrintLine(check.message, check.values, assembler.terms())](Thread& thread) {
    if (condition(thread) == 0) fail("{}", line.text(thread));
  });
}

/// The simplifier relies on what an i32 variable declares.
void check_declared(const ir::VarNode& var, Value value) {
  const std::int64_t number = value.integer();
  if (var.dtype != DType::i32 || !value.defined()) return;
  if (number >= var.range.min && number <= var.range.max && (var.multiple == 1 || number % var.multiple == 0)) return;
  fail("{} is {}, but the compiler took it for a multiple of {} from {} to {}. A signed integer may have overflowed",
       var.name, number, var.multiple, var.range.min, var.range.max);
}

void assemble(const thread::Let& let, Assembler& assembler) {
  assembler.begin("let");
  assembler.require(let.var->dtype == let.value->dtype, "the dtypes differ");
  const Term value = assembler.terms().compile(let.value);
  assembler.emit([value, &let, slot = assembler.terms().bind(let.var)](Thread& thread) {
    thread.slots[slot] = value(thread);
    check_declared(*let.var, thread.slots[slot]);
  });
}

void assemble(const thread::Declare& declare, Assembler& assembler) {
  assembler.begin("declaration");
  assembler.emit([&array = assembler.declare(declare.array)](Thread& thread) { thread.registers.declare(array); });
}

void assemble(const thread::Assign& assign, Assembler& assembler) {
  assembler.begin("assignment");
  const DType dtype = assign.target.array->dtype;
  assembler.require(assign.value->dtype == dtype, "the dtypes differ");
  assembler.emit([target = assembler.element(assign.target), value = assembler.terms().compile(assign.value),
                  dtype](Thread& thread) { target(thread).store(dtype, value(thread)); });
}

void assemble(const thread::Move& move, Assembler& assembler) {
  assembler.begin("move");
  const DType from = move.source.array->dtype;
  const DType to = move.target.array->dtype;
  const auto is_wide = [](DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32; };
  const bool rounds = from == DType::f32 && (is_wide(to) || to == DType::e4m3 || to == DType::e5m2);
  assembler.require(from == to || rounds || (from == DType::e4m3 && is_wide(to)), "it has no such conversion");
  const int source_bytes = from == to ? move.count * size_of(from) : round_up(move.count * size_of(from), word_bytes);
  assembler.emit([source = assembler.words(move.source, source_bytes),
                  target = assembler.words(move.target, move.count * size_of(to)), from, to,
                  count = move.count](Thread& thread) {
    const Bytes in = source(thread);
    const Bytes out = target(thread);
    if (from == to) return out.copy_from(in, source.bytes);
    for (std::int64_t i = 0; i < count; ++i) {
      (out + i * size_of(to)).store(to, convert((in + i * size_of(from)).load(from), from, to));
    }
  });
}

void assemble(const thread::PairArithmetic& pairs, Assembler& assembler) {
  assembler.begin("arithmetic in pairs");
  const DType dtype = pairs.target.array->dtype;
  assembler.require((dtype == DType::f16 || dtype == DType::bf16) && pairs.left.array->dtype == dtype &&
                        pairs.right.array->dtype == dtype,
                    "its operands are all f16 or all bf16");
  const int size = size_of(dtype), bytes = pairs.count * size;
  const auto addend = pairs.addend ? std::optional(assembler.words(*pairs.addend, bytes)) : std::nullopt;
  assembler.emit([left = assembler.words(pairs.left, bytes), right = assembler.words(pairs.right, bytes), addend,
                  target = assembler.words(pairs.target, bytes), op = pairs.op, dtype, size, bytes](Thread& thread) {
    const Bytes a = left(thread), b = right(thread), out = target(thread);
    for (int at = 0; at < bytes; at += size) {
      const Value x = (a + at).load(dtype), y = (b + at).load(dtype);
      (out + at).store(
          dtype, addend ? multiply_add(dtype, x, y, ((*addend)(thread) + at).load(dtype)) : combine(op, dtype, x, y));
    }
  });
}

void assemble(const thread::Print& print, Assembler& assembler) {
  assembler.begin("print");
  assembler.emit([line = PrintLine(print.label, print.values, assembler.terms())](Thread& thread) {
    thread.machine->require_defined(line(thread), "a print");
  });
}

void assemble(const thread::For& loop, Assembler& assembler) {
  assembler.begin("loop");
  const ControlOperand start = assembler.control(loop.start, "a loop's bound");
  const ControlOperand stop = assembler.control(loop.stop, "a loop's bound");
  const Assembler::Scope scope(assembler);
  const int counter = assembler.terms().bind(loop.var);
  const int limit = assembler.terms().bind(nullptr);
  const std::size_t head = assembler.emit({});
  assemble(loop.body, assembler);
  const ControlOperand goes_on = assembler.control(loop.goes_on ? loop.goes_on : ir::boolean(true), "a loop's exit");
  const std::size_t tail = assembler.emit([counter, limit, head, goes_on](Thread& thread) {
    if (goes_on(thread) == 0) return;
    ++thread.slots[counter].bits;
    if (thread.slots[counter].integer() < thread.slots[limit].integer()) thread.next = head + 1;
  });
  assembler.launch().steps[head].run = [start, stop, counter, limit, tail, &loop](Thread& thread) {
    thread.slots[counter] = {static_cast<Bits>(start(thread))};
    thread.slots[limit] = {static_cast<Bits>(stop(thread))};
    if (thread.slots[counter].integer() >= thread.slots[limit].integer()) {
      thread.next = tail + 1;
    } else {
      check_declared(*loop.var, thread.slots[counter]);
      check_declared(*loop.var, {thread.slots[limit].bits - 1});
    }
  };
}

void assemble(const thread::If& branch, Assembler& assembler) {
  assembler.begin("branch");
  std::vector<Step>& steps = assembler.launch().steps;
  const ControlOperand condition = assembler.control(branch.condition, "a branch");
  const std::size_t head = assembler.emit({});
  assemble(branch.then_body, assembler);
  std::size_t otherwise = steps.size();
  if (!branch.else_body.empty()) {
    const std::size_t jump = assembler.emit({});
    otherwise = steps.size();
    assemble(branch.else_body, assembler);
    steps[jump].run = [end = steps.size()](Thread& thread) { thread.next = end; };
  }
  steps[head].run = [condition, otherwise, may_be_undefined = branch.only_saves_time](Thread& thread) {
    if (may_be_undefined && !condition.term(thread).defined()) return;
    if (condition(thread) == 0) thread.next = otherwise;
  };
}

void assemble(const thread::Block& block, Assembler& assembler) {
  const Assembler::Scope scope(assembler);
  for (const thread::Stmt& stmt : block) {
    assembler.terms().move_to(stmt.where);
    std::visit([&](const auto& node) { assemble(node, assembler); }, stmt.node);
  }
}

}  // namespace

void assemble(const thread::Kernel& kernel, Assembler& assembler) {
  assemble(kernel.body, assembler);
  assembler.begin("exit");
  assembler.emit([](Thread& thread) {
    for (const Engine engine : {Engine::wgmma, Engine::bulk_read}) {
      if (const Site* const site = thread.machine->order.in_flight(thread.index, engine)) {
        fail("the thread exits while its {} at {} may still be in flight", site->instruction, to_string(site->where));
      }
    }
    thread.machine->cluster.barrier.exit(thread.index);
    thread.machine->scheduler.exit(thread);
  });
}

}  // namespace tilejit::sim
