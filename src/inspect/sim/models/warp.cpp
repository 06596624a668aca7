// The instructions that a warp runs as one: shuffles, ldmatrix, stmatrix and mma.sync. None of them orders memory.
#include "inspect/sim/models/models.hpp"
#include "inspect/sim/models/tensor_core.hpp"

namespace tilejit::sim {
namespace {

constexpr int matrix_rows = 8;
constexpr int row_bytes = 16;
constexpr int half_bytes = 2;

/// The step of an ldmatrix or an stmatrix.
struct MatrixMove {
  MemoryOperand row;
  RegisterOperand registers;
  int matrices;
  bool transpose;

  void operator()(Thread& first) const {
    Scheduler& scheduler = first.machine->scheduler;
    std::array<Bytes, warp_size> rows;
    scheduler.for_each(first, matrices * matrix_rows,
                       [&](Thread& thread, int lane) { rows[lane] = row(thread, row_bytes, row_bytes); });
    scheduler.for_each(first, warp_size, [&](Thread& thread, int lane) {
      Bytes held = registers(thread);
      for (int half = 0; half < 2 * matrices; ++half, held = held + half_bytes) {
        int i = lane / 4;
        int j = 2 * (lane % 4) + half % 2;
        if (transpose) std::swap(i, j);
        const Bytes stored = rows[half / 2 * matrix_rows + i] + std::int64_t{j} * half_bytes;
        if (row.site->mode == Mode::read) {
          held.copy_from(stored, half_bytes);
        } else {
          stored.copy_from(held, half_bytes);
        }
      }
    });
  }
};

void emit_matrix_move(const thread::Address& row, Mode mode, const thread::Registers& registers, int matrices,
                      bool transpose, Assembler& assembler) {
  assembler.require(matrices == 1 || matrices == 2 || matrices == 4, "it moves 1, 2 or 4 matrices");
  assembler.emit(Quorum::warp, MatrixMove{assembler.shared(row, mode),
                                          assembler.words(registers, matrices * word_bytes), matrices, transpose});
}

}  // namespace

void assemble(const thread::Shuffle& shuffle, Assembler& assembler) {
  assembler.begin("shuffle");
  assembler.require(shuffle.mask >= 0 && shuffle.mask < warp_size, "the mask leaves the warp");
  assembler.require(size_of(shuffle.value->dtype) >= word_bytes, "it moves 32 or 64 bits");
  const Term value = assembler.terms().compile(shuffle.value);
  const auto lane = shuffle.lane ? std::optional(assembler.control(shuffle.lane, "a shuffle's lane")) : std::nullopt;
  assembler.emit(Quorum::warp,
                 [value, lane, mask = shuffle.mask, slot = assembler.terms().bind(shuffle.result)](Thread& first) {
                   Scheduler& scheduler = first.machine->scheduler;
                   std::array<Value, warp_size> sent;
                   scheduler.for_each(first, warp_size, [&](Thread& thread, int own) { sent[own] = value(thread); });
                   scheduler.for_each(first, warp_size, [&](Thread& thread, int own) {
                     thread.slots[slot] = sent[lane ? (*lane)(thread) & (warp_size - 1) : own ^ mask];
                   });
                 });
}

void assemble(const thread::Elect& elect, Assembler& assembler) {
  assembler.begin("elect", {Feature::tma});
  const Term yes = assembler.terms().compile(ir::boolean(true)), no = assembler.terms().compile(ir::boolean(false));
  assembler.emit(Quorum::warp, [yes, no, slot = assembler.terms().bind(elect.result)](Thread& first) {
    first.machine->scheduler.for_each(
        first, warp_size, [&](Thread& thread, int lane) { thread.slots[slot] = lane == 0 ? yes(thread) : no(thread); });
  });
}

void assemble(const thread::LoadMatrix& load, Assembler& assembler) {
  assembler.begin("ldmatrix");
  emit_matrix_move(load.row, Mode::read, load.target, load.matrices, load.transpose, assembler);
}

void assemble(const thread::StoreMatrix& store, Assembler& assembler) {
  assembler.begin("stmatrix", {Feature::stmatrix});
  emit_matrix_move(store.row, Mode::write, store.source, store.matrices, store.transpose, assembler);
}

void assemble(const thread::Mma& mma, Assembler& assembler) {
  assembler.begin("mma.sync");
  const DType a_type = mma.a.array->dtype;
  const DType b_type = mma.b.array->dtype;
  const DType c_type = mma.c.array->dtype;
  const bool is_fp8 = is_float(a_type) && size_of(a_type) == 1;
  assembler.require(has_tensor_core_form(a_type, b_type, c_type) && !is_fp8, "it has no form for these types");
  assembler.emit(Quorum::warp, [a = assembler.words(mma.a, 4 * word_bytes), b = assembler.words(mma.b, 2 * word_bytes),
                                c = assembler.words(mma.c, 4 * word_bytes), a_decoder = Decoder(a_type),
                                b_decoder = Decoder(b_type)](Thread& first) {
    RowPanels rows;
    Panel columns;
    Accumulators accumulators;
    first.machine->scheduler.for_each(first, warp_size, [&](Thread& thread, int lane) {
      a_decoder.a_fragment(a(thread), lane, rows);
      b_decoder.b_fragment(b(thread), lane, columns);
      accumulators[lane] = c(thread);
    });
    multiply_add(rows, a_decoder, columns, b_decoder, accumulators);
  });
}

}  // namespace tilejit::sim
