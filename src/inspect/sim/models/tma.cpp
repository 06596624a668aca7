// cp.async, TMA copies and remote writes, and the mbarriers that they report to.
#include "inspect/sim/models/models.hpp"

namespace tilejit::sim {
namespace {

constexpr int mbarrier_bytes = 8;
constexpr int box_alignment = 128;

/// `machine` is the thread's block or another of its cluster.
Mbarrier& find_mbarrier(const MemoryOperand& address, Thread& thread, Machine& machine) {
  const std::int64_t offset = address.offset(thread);
  const auto found = machine.mbarrier_at.find(offset);
  const bool exists = found != machine.mbarrier_at.end();
  if (&machine != thread.machine && !(exists && found->second->is_initialised_for(thread.index))) {
    fail(
        "block {} may not have started and initialised its mbarrier {} at shared offset {}: no cluster barrier orders "
        "this after that",
        machine.block, address.site->buffer, offset);
  }
  if (!exists) {
    fail("no mbarrier has been initialised in {} at shared offset {}", address.site->buffer, offset);
  }
  const Origin* const origins = machine.shared_memory.at(offset).origins;
  if (std::count(origins, origins + mbarrier_bytes, Origin::mbarrier) != mbarrier_bytes) {
    fail("the mbarrier {} at shared offset {} has been overwritten", address.site->buffer, offset);
  }
  return *found->second;
}

/// Using an mbarrier counts as reading it: that must follow its initialisation, and precede any reuse of its space.
Mbarrier& use_mbarrier(const MemoryOperand& address, Thread& thread) {
  address(thread, mbarrier_bytes, mbarrier_bytes);
  return find_mbarrier(address, thread, *thread.machine);
}

void arrive_at(Machine& peer, const MemoryOperand& address, Thread& thread) {
  Mbarrier& mbarrier = find_mbarrier(address, thread, peer);
  const Access access = peer.order.stamp(thread.index, *address.site);
  peer.shared(address.offset(thread), mbarrier_bytes, mbarrier_bytes, access, peer.order.observer(thread.index));
  peer.remote_arrivals[thread.index] = access;
  mbarrier.arrive(thread.index, 0);
}

/// The operands that a TMA load and a TMA store have in common.
struct Box {
  const TensorMap* map;
  std::vector<ControlOperand> coordinates;
  MemoryOperand tile;
  const Site* tensor_site;

  /// Calls `move(tile_chunk, tensor_chunk, bytes)` for each chunk, with the number of its bytes that lie in the tensor.
  /// The tile is `machine`'s. A multicast reads the tensor once, which is put down to the sender's own copy.
  template <class Move>
  void for_each_chunk(Thread& thread, Machine& machine, const Access& tile_access, const Access& tensor_access,
                      Move move) const {
    const Observer observer = machine.order.observer(thread.index);
    std::vector<std::int64_t> corner;
    for (const ControlOperand& coordinate : coordinates) corner.push_back(coordinate(thread));
    if (tensor_site->mode != Mode::read && std::ranges::min(corner) < 0) {
      fail("out-of-bounds {} to {}: its box can't start at a negative coordinate", tensor_site->instruction,
           tensor_site->buffer);
    }
    std::int64_t address = shared_base + tile.offset(thread);
    if (address % box_alignment != 0) {
      fail("misaligned {} of {}: the shared offset {} is no multiple of {}", tile.site->instruction, tile.site->buffer,
           address - shared_base, box_alignment);
    }
    for (const TensorMap::Chunk& chunk : map->chunks(corner)) {
      const std::int64_t offset = swizzle(address, map->swizzle_bytes()) - shared_base;
      const Bytes in_tile = machine.shared(offset, TensorMap::chunk_bytes, 1, tile_access, observer);
      Bytes in_tensor = in_tile;
      if (chunk.bytes > 0) {
        in_tensor = &machine == thread.machine
                        ? machine.global(map->argument(), chunk.offset, chunk.bytes, 1, tensor_access, observer)
                        : map->argument().base() + chunk.offset;
      }
      move(in_tile, in_tensor, chunk.bytes);
      address += TensorMap::chunk_bytes;
    }
  }
};

Box make_box(int map, const std::vector<ir::Expr>& coordinates, const MemoryOperand& tile, Mode mode, Engine engine,
             Assembler& assembler) {
  const TensorMap& tensor = assembler.tensor_map(map);
  assembler.require(coordinates.size() == tensor.argument().shape.size(), "it needs one coordinate for each dimension");
  Box box{&tensor, {}, tile, &assembler.site(mode, engine, tensor.argument())};
  for (const ir::Expr& coordinate : coordinates) box.coordinates.push_back(assembler.control(coordinate, "an address"));
  return box;
}

}  // namespace

void assemble(const thread::MbarrierInit& init, Assembler& assembler) {
  assembler.begin("initialisation", {Feature::clusters});
  assembler.emit([address = assembler.shared(init.barrier, Mode::write), arrivals = init.arrivals](Thread& thread) {
    Machine& machine = *thread.machine;
    address(thread, mbarrier_bytes, mbarrier_bytes).mark(mbarrier_bytes, Origin::mbarrier);
    const std::int64_t offset = address.offset(thread);
    const std::string name =
        fmt::format("{} at shared offset {}{}", address.site->buffer, offset,
                    machine.cluster.blocks.size() == 1 ? "" : fmt::format(" of block {}", machine.block));
    machine.mbarrier_at[offset] =
        &machine.mbarriers.emplace_back(name, arrivals, thread.index, machine.order, machine.scheduler);
  });
}

void assemble(const thread::RemoteWrite& write, Assembler& assembler) {
  assembler.begin("remote write", {Feature::clusters});
  const DType dtype = write.value->dtype;
  assembler.require(size_of(dtype) == 4 || size_of(dtype) == 8, "it moves 4 or 8 bytes");
  assembler.emit([target = assembler.shared(write.target, Mode::write, Engine::remote_write),
                  barrier = assembler.shared(write.barrier, Mode::read), value = assembler.terms().compile(write.value),
                  rank = assembler.control(write.block, "a block's rank"), dtype](Thread& thread) {
    Machine& peer = thread.machine->cluster.block_of_rank(rank(thread));
    const int bytes = size_of(dtype);
    const Access access = find_mbarrier(barrier, thread, peer).add_load(thread.index, *target.site, bytes, true);
    peer.shared(target.offset(thread), bytes, bytes, access, peer.order.observer(thread.index))
        .store(dtype, value(thread));
  });
}

void assemble(const thread::MbarrierArrive& arrive, Assembler& assembler) {
  assembler.begin("mbarrier arrival", {Feature::clusters});
  assembler.require(arrive.expect_bytes >= 0, "the byte count is negative");
  if (arrive.block) {
    assembler.require(arrive.expect_bytes == 0, "a remote one expects no bytes");
    assembler.emit([address = assembler.shared(arrive.barrier, Mode::read),
                    rank = assembler.control(arrive.block, "a block's rank")](Thread& thread) {
      arrive_at(thread.machine->cluster.block_of_rank(rank(thread)), address, thread);
    });
    return;
  }
  assembler.emit([address = assembler.shared(arrive.barrier, Mode::read), &arrive](Thread& thread) {
    use_mbarrier(address, thread).arrive(thread.index, arrive.expect_bytes, arrive.after_copies);
  });
}

void assemble(const thread::AsyncCopy& copy, Assembler& assembler) {
  assembler.begin("cp.async");
  assembler.require(copy.bytes == 4 || copy.bytes == 8 || copy.bytes == 16, "it moves 4, 8 or 16 bytes");
  assembler.require(copy.source.buffer->space == ir::Space::global, "its source isn't in global memory");
  const auto barrier = copy.barrier.buffer ? std::optional(assembler.shared(copy.barrier, Mode::read)) : std::nullopt;
  const Engine engine = barrier ? Engine::tracked_copy : Engine::async_copy;
  assembler.emit([barrier, source = assembler.memory(copy.source, Mode::read, engine),
                  target = assembler.shared(copy.target, Mode::write, engine),
                  source_bytes = assembler.control(copy.source_bytes, "a guard"), bytes = copy.bytes](Thread& thread) {
    const auto count = static_cast<int>(source_bytes(thread));
    if (count < 0 || count > bytes) fail("a cp.async of {} bytes can't read {}", bytes, count);
    const auto touch = [&](const MemoryOperand& operand, int size) {
      if (!barrier) return operand(thread, size, bytes);
      return operand(thread, size, bytes,
                     find_mbarrier(*barrier, thread, *thread.machine).add_load(thread.index, *operand.site, 0, false));
    };
    const Bytes out = touch(target, bytes);
    out.clear(bytes);
    if (count > 0) out.copy_from(touch(source, count), count);
  });
}

void assemble(const thread::MbarrierWait& wait, Assembler& assembler) {
  assembler.begin("mbarrier wait", {Feature::clusters});
  assembler.emit([address = assembler.shared(wait.barrier, Mode::read),
                  parity = assembler.control(wait.parity, "a parity")](Thread& thread) {
    const auto value = static_cast<int>(parity(thread));
    if (value != 0 && value != 1) fail("an mbarrier's parity is 0 or 1, not {}", value);
    if (!use_mbarrier(address, thread).try_wait(thread.index, value)) --thread.next;
  });
}

void assemble(const thread::TmaLoad& load, Assembler& assembler) {
  assembler.begin("TMA load", load.multicast ? Features{Feature::tma, Feature::multicast} : Features{Feature::tma});
  const MemoryOperand tile = assembler.shared(load.target, Mode::write, Engine::tma_load);
  assembler.emit([box = make_box(load.map, load.coordinates, tile, Mode::read, Engine::tma_load, assembler),
                  barrier = assembler.shared(load.barrier, Mode::read), multicast = load.multicast](Thread& thread) {
    for (Machine& receiver : thread.machine->cluster.blocks) {
      if (!multicast && &receiver != thread.machine) continue;
      const Access write = find_mbarrier(barrier, thread, receiver)
                               .add_load(thread.index, *box.tile.site, box.map->box_bytes(), multicast);
      const Access read{box.tensor_site, write.time, write.thread};
      box.for_each_chunk(thread, receiver, write, read, [](Bytes to, Bytes from, int bytes) {
        to.clear(TensorMap::chunk_bytes);
        to.copy_from(from, bytes);
      });
    }
  });
}

void assemble(const thread::TmaStore& store, Assembler& assembler) {
  assembler.begin(store.adds ? "TMA reduce" : "TMA store", {Feature::tma});
  const DType dtype = assembler.tensor_map(store.map).argument().dtype;
  assembler.require(!store.adds || dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16,
                    "it adds f16, bf16 or f32");
  const MemoryOperand tile = assembler.shared(store.source, Mode::read, Engine::bulk_read);
  const Mode mode = store.adds ? Mode::atomic : Mode::write;
  assembler.emit([box = make_box(store.map, store.coordinates, tile, mode, Engine::bulk, assembler), adds = store.adds,
                  dtype](Thread& thread) {
    Machine& machine = *thread.machine;
    const Site& site = *box.tensor_site;
    const Access read = machine.order.stamp(thread.index, *box.tile.site);
    const Access write = machine.order.stamp(thread.index, site);
    box.for_each_chunk(thread, machine, read, write, [&](Bytes from, Bytes to, int bytes) {
      if (bytes % TensorMap::chunk_bytes != 0) {
        fail("out-of-bounds {} to {}: it writes 16 bytes at a time, also past the end of a row", site.instruction,
             site.buffer);
      }
      machine.require_defined(from.origin(bytes), "a store to ", site.buffer);
      if (!adds) return to.copy_from(from, bytes);
      add_elements(to, from, bytes, dtype, true);
      machine.require_defined(to.origin(bytes), "a store to ", site.buffer);
    });
  });
}

void assemble(const thread::PrefetchMap& prefetch, Assembler& assembler) {
  assembler.begin("tensor map prefetch", {Feature::tma});
  assembler.tensor_map(prefetch.map);
}

}  // namespace tilejit::sim
