// wgmma.mma_async. Each warp reads its 16 rows of A and all of B, and those reads end with that warp's wait.
#include <optional>

#include "inspect/sim/models/models.hpp"
#include "inspect/sim/models/tensor_core.hpp"

namespace tilejit::sim {
namespace {

constexpr int chunk_bytes = 16;
constexpr int warps = warpgroup_size / warp_size;

/// A warp in the act of issuing a wgmma.
struct Reader {
  Access access;
  SharedClock clock;
};

/// An operand in shared memory, as its descriptor lays it out.
class SharedOperand {
 public:
  SharedOperand(Bits descriptor, bool mn_major)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        width_(std::array{0, 128, 64, 32}[descriptor >> 62]),
        mn_major_(mn_major) {
    constexpr Bits known_bits = 0xc0003fff'3fff3fff;
    if ((descriptor & ~known_bits) != 0) {
      fail("the wgmma descriptor {:#x} sets reserved bits or a base offset; tiles must be aligned", descriptor);
    }
  }

  /// Lines `8 * group` to `8 * group + 7` along M or N, which each of the readers accesses.
  Panel read(int group, const Decoder& decoder, std::span<const Reader> readers, Machine& machine) const {
    const auto chunk = [&](std::int64_t address) {
      Bytes bytes;
      for (const Reader& reader : readers) {
        bytes = machine.shared(swizzle(start_ + address, width_) - shared_base, chunk_bytes, chunk_bytes, reader.access,
                               {reader.clock.get()});
      }
      return bytes;
    };
    Panel panel;
    for (int half = 0; half < 2; ++half) {
      for (int row = 0; row < 8; ++row) {
        const Bytes bytes = chunk(core_matrix(group, half) + std::int64_t{row} * std::max(width_, chunk_bytes));
        if (mn_major_) {
          decoder.across_lines(bytes, panel, 8 * half + row);
        } else {
          decoder.along_k(bytes, chunk_bytes, panel, row, chunk_bytes * half);
        }
      }
    }
    return panel;
  }

 private:
  static std::int64_t field(Bits descriptor, int position) {
    return static_cast<std::int64_t>((descriptor >> position) & 0x3fff) * chunk_bytes;
  }

  /// Where the eight chunks start that hold one half of K for a group of lines.
  std::int64_t core_matrix(std::int64_t group, std::int64_t half) const {
    if (width_ == 0) return group * stride_ + half * leading_;
    if (!mn_major_) return group * stride_ + half * chunk_bytes;
    const std::int64_t along = group * chunk_bytes;
    return along / width_ * leading_ + along % width_ + half * stride_;
  }

  std::int64_t start_;
  std::int64_t leading_;
  std::int64_t stride_;
  int width_;
  bool mn_major_;
};

Bits uniform_in_warpgroup(const ControlOperand& operand, Thread& first) {
  Bits common = 0;
  first.machine->scheduler.for_each(first, warpgroup_size, [&](Thread& thread, int number) {
    const auto bits = static_cast<Bits>(operand(thread));
    if (number > 0 && bits != common) {
      fail("{} must be uniform in the warpgroup, but is {:#x} here and {:#x} in thread {}", operand.use, bits, common,
           first.index - first.machine->first_thread);
    }
    common = bits;
  });
  return common;
}

struct WgmmaStep {
  const thread::Wgmma* form;
  const Site* site;
  RegisterOperand c;
  std::optional<RegisterOperand> a_registers;
  std::optional<ControlOperand> a_descriptor;
  ControlOperand b_descriptor;
  ControlOperand accumulate;
  Decoder a_decoder;
  Decoder b_decoder;

  void operator()(Thread& first) const {
    Machine& machine = *first.machine;
    std::array<Reader, warps> readers;
    for (int warp = 0; warp < warps; ++warp) {
      const int leader = first.index + warp * warp_size;
      readers[warp] = {machine.order.stamp(leader, *site), machine.order.common_to_warp(leader)};
    }

    const bool keeps = uniform_in_warpgroup(accumulate, first) != 0;
    std::array<RowPanels, warps> rows;
    std::array<Accumulators, warps> accumulators;
    machine.scheduler.for_each(first, warpgroup_size, [&](Thread& thread, int number) {
      const int warp = number / warp_size;
      const int lane = number % warp_size;
      const Access& access = readers[warp].access;
      if (a_registers)
        a_decoder.a_fragment(thread.registers.lend(a_registers->range(thread), false, access), lane, rows[warp]);
      accumulators[warp][lane] = thread.registers.lend(c.range(thread), true, access);
      if (!keeps) accumulators[warp][lane].clear(c.bytes);
    });
    if (a_descriptor) {
      const SharedOperand a(uniform_in_warpgroup(*a_descriptor, first), form->a_mn_major);
      for (int group = 0; group < 2 * warps; ++group) {
        rows[group / 2][group % 2] = a.read(group, a_decoder, {&readers[group / 2], 1}, machine);
      }
    }

    const SharedOperand b(uniform_in_warpgroup(b_descriptor, first), form->b_mn_major);
    for (int group = 0; group < form->n / tile_columns; ++group) {
      const Panel columns = b.read(group, b_decoder, readers, machine);
      for (int warp = 0; warp < warps; ++warp) {
        multiply_add(rows[warp], a_decoder, columns, b_decoder, accumulators[warp]);
        for (Bytes& registers : accumulators[warp]) registers = registers + std::int64_t{4} * word_bytes;
      }
    }
  }
};

void check_form(const thread::Wgmma& wgmma, const Assembler& assembler) {
  assembler.require(has_tensor_core_form(wgmma.a_type, wgmma.b_type, wgmma.c.array->dtype),
                    "it has no form for these types");
  assembler.require(wgmma.n >= 8 && wgmma.n <= 256 && wgmma.n % 8 == 0, "N must be a multiple of 8 up to 256");
  assembler.require(is_float(wgmma.a_type) || wgmma.n <= 32 || wgmma.n % 16 == 0,
                    "for integers, an N above 32 must be a multiple of 16");
  assembler.require(size_of(wgmma.a_type) == 2 || !(wgmma.a_mn_major || wgmma.b_mn_major),
                    "only 16-bit operands can be MN-major");
  assembler.require(!(wgmma.a.array && wgmma.a_mn_major), "registers can't be MN-major");
}

}  // namespace

void assemble(const thread::Wgmma& wgmma, Assembler& assembler) {
  assembler.begin("wgmma", {Feature::wgmma});
  check_form(wgmma, assembler);
  const auto lent = [&](const thread::Registers& registers, int words) {
    assembler.array(registers.array).used_by_wgmma = true;
    return assembler.words(registers, words * word_bytes);
  };
  WgmmaStep step{.form = &wgmma,
                 .site = &assembler.site(Mode::read, Engine::wgmma),
                 .c = lent(wgmma.c, wgmma.n / 2),
                 .b_descriptor = assembler.control(wgmma.b_descriptor, "a wgmma descriptor"),
                 .accumulate = assembler.control(wgmma.accumulate, "a wgmma's choice to accumulate"),
                 .a_decoder = Decoder(wgmma.a_type),
                 .b_decoder = Decoder(wgmma.b_type)};
  if (wgmma.a.array) {
    step.a_registers = lent(wgmma.a, 4);
  } else {
    step.a_descriptor = assembler.control(wgmma.a_descriptor, "a wgmma descriptor");
  }
  assembler.emit(Quorum::warpgroup, std::move(step));
}

}  // namespace tilejit::sim
