// Named and cluster barriers, fences, groups of asynchronous operations, and the register budget.
#include "base/math.hpp"
#include "inspect/sim/models/models.hpp"

namespace tilejit::sim {
namespace {

void sync_warp(Thread& thread) {
  Machine& machine = *thread.machine;
  std::vector<int> lanes;
  for (int index = thread.index; index < round_up(thread.index + 1, warp_size); ++index) {
    if (!machine.scheduler.has_exited(index)) lanes.push_back(index);
  }
  machine.order.join(lanes);
}

void fence_mbarriers(Thread& thread) {
  for (Mbarrier& mbarrier : thread.machine->mbarriers) mbarrier.fence(thread.index);
}

/// Emits a step that the warp must reach together, and in which each lane does `run`.
template <class Run>
void emit_aligned(Assembler& assembler, Run run) {
  assembler.emit(Quorum::warp, [run](Thread& first) {
    first.machine->scheduler.for_each(first, warp_size, [&](Thread& thread, int /*lane*/) { run(thread); });
  });
}

/// What ptxas gives each thread of a kernel that uses setmaxnreg; from 256 up, the budget doesn't bind.
int registers_at_entry(const thread::Kernel& kernel) {
  constexpr int per_multiprocessor = 65536;
  const int resident = round_up(kernel.plan.threads, warpgroup_size) * std::max(kernel.min_blocks, 1);
  return std::min(per_multiprocessor / resident / 8 * 8, 256);
}

void set_registers(Thread& first, const thread::SetRegisters& set) {
  Machine& machine = *first.machine;
  Machine::RegisterPool& pool = machine.pool;
  const thread::Kernel& kernel = machine.launch.kernel;
  pool.held.resize(ceil_div(kernel.plan.threads, warpgroup_size), registers_at_entry(kernel));
  int& held = pool.held[(first.index - machine.first_thread) / warpgroup_size];
  if (set.increase ? set.count < held && held < 256 : set.count > held) {
    fail("setmaxnreg can't {} the registers from {} to {}", set.increase ? "raise" : "lower", held, set.count);
  }
  if (set.count - held > pool.free) {
    machine.scheduler.for_each(first, warpgroup_size, [&](Thread& thread, int /*number*/) {
      --thread.next;
      machine.scheduler.park(thread.index);
      pool.waiting.push_back(thread.index);
    });
    return;
  }
  pool.free += held - set.count;
  held = set.count;
  for (const int thread : std::exchange(pool.waiting, {})) machine.scheduler.wake(thread);
}

/// A warp reaches a named barrier. If that completes it, gives the threads that waited.
std::vector<int> arrive(Thread& first, int id, int threads, bool waits, bool waits_apart) {
  Machine& machine = *first.machine;
  if (id < 0 || id >= count_of(machine.barriers)) fail("there is no barrier {}", id);
  auto& [expected, arrived, waiting, phases] = machine.barriers[id];
  if (!arrived.empty() && expected != threads) {
    fail("barrier {} counts {} threads here but {} in thread {}", id, threads, expected,
         arrived[0] - machine.first_thread);
  }
  if (std::ranges::count(arrived, first.index) > 0) fail("a warp arrives twice in one round of barrier {}", id);
  if (waits && !waits_apart && !waiting.empty() && machine.scheduler.threads()[waiting[0]].step != first.step)
    fail("warps wait for barrier {} at different instructions, which bar.sync doesn't allow", id);
  expected = threads;
  for (int thread = first.index; thread < first.index + warp_size; ++thread) {
    arrived.push_back(thread);
    if (waits) waiting.push_back(thread), machine.scheduler.park(thread);
  }
  if (count_of(arrived) < expected) return {};
  for (const int thread : waiting) machine.scheduler.wake(thread);
  arrived.clear();
  return std::exchange(waiting, {});
}

}  // namespace

void assemble(const thread::Barrier& barrier, Assembler& assembler) {
  assembler.begin("barrier");
  assembler.require(barrier.id >= 0 && barrier.id < 16, "there are 16 barriers");
  assembler.require(barrier.threads > 0 && barrier.threads % warp_size == 0, "it counts whole warps");
  assembler.emit(Quorum::warp, [barrier](Thread& first) {
    const std::vector<int> joined = arrive(first, barrier.id, barrier.threads, true, barrier.waits_apart);
    if (!joined.empty()) first.machine->order.join(joined);
  });
}

void assemble(const thread::Pace& pace, Assembler& assembler) {
  assembler.begin("pacing barrier");
  assembler.emit(Quorum::warp, [pace, id = assembler.control(pace.id, "a barrier's number")](Thread& first) {
    HappensBefore& order = first.machine->order;
    const auto number = static_cast<int>(id(first));
    const std::vector<int> woken = arrive(first, number, pace.threads, pace.waits, pace.waits_apart);
    // Warps that take a ring's slots in turn learn from each other which phases have passed.
    Published& phases = first.machine->barriers[number].phases;
    order.release_phases(first.index, phases);
    if (woken.empty()) return;
    const SharedClock known = std::exchange(phases, {}).snapshot();
    for (const int thread : woken) order.acquire(thread, known);
  });
}

void assemble(const thread::EventBarrier& event, Assembler& assembler) {
  assembler.begin(event.waits ? "wait" : "set");
  assembler.require(event.id >= 0 && event.id < 16, "there are 16 barriers");
  assembler.emit(Quorum::warp, [event](Thread& first) {
    Machine& machine = *first.machine;
    Event& state =
        machine.events.try_emplace(event.id, event.name, event.threads, machine.order, machine.scheduler).first->second;
    event.waits ? state.wait(first.index) : state.set(first.index, first.step->where);
  });
}

void assemble(thread::Signal signal, Assembler& assembler) {
  switch (signal) {
    case thread::Signal::cluster_arrive:
    case thread::Signal::cluster_arrive_relaxed:
      assembler.begin("cluster barrier", {Feature::clusters});
      assembler.emit([relaxed = signal == thread::Signal::cluster_arrive_relaxed](Thread& thread) {
        thread.machine->cluster.barrier.arrive(thread.index, relaxed);
      });
      return;
    case thread::Signal::cluster_wait:
      assembler.begin("cluster barrier", {Feature::clusters});
      assembler.emit([](Thread& thread) {
        if (!thread.machine->cluster.barrier.try_wait(thread.index)) --thread.next;
      });
      return;
    case thread::Signal::start_next_grid: return assembler.begin("start of the next grid", {Feature::clusters});
    case thread::Signal::await_last_grid:
      assembler.begin("wait for the last grid", {Feature::clusters});
      assembler.emit([](Thread& thread) { thread.machine->cluster.await_last_grid(thread.index); });
      return;
    case thread::Signal::warp_sync:
      assembler.begin("warp sync");
      assembler.emit(Quorum::live_lanes, sync_warp);
      return;
    case thread::Signal::proxy_fence:
      assembler.begin("proxy fence", {Feature::tma});
      assembler.emit([](Thread& thread) {
        thread.machine->order.proxy_fence(thread.index);
        fence_mbarriers(thread);
      });
      return;
    case thread::Signal::global_proxy_fence:
      assembler.begin("proxy fence", {Feature::tma});
      assembler.emit([](Thread& thread) {
        thread.machine->order.global_proxy_fence(thread.index);
        if (std::optional<Flags>& flags = thread.machine->cluster.flags) flags->proxy_fence(thread.index);
      });
      return;
    case thread::Signal::mbarrier_fence:
      assembler.begin("mbarrier fence", {Feature::clusters});
      assembler.emit([](Thread& thread) {
        fence_mbarriers(thread);
        thread.machine->order.mbarrier_fence(thread.index);
      });
      return;
    case thread::Signal::async_copy_commit:
      assembler.begin("cp.async commit");
      assembler.emit([](Thread& thread) { thread.machine->order.commit(thread.index, Engine::async_copy); });
      return;
    case thread::Signal::wgmma_fence:
      assembler.begin("wgmma.fence", {Feature::wgmma});
      emit_aligned(assembler, [](Thread& thread) { thread.registers.fence(); });
      return;
    case thread::Signal::wgmma_commit:
      assembler.begin("wgmma commit", {Feature::wgmma});
      emit_aligned(assembler, [](Thread& thread) { thread.machine->order.commit(thread.index, Engine::wgmma); });
      return;
    case thread::Signal::bulk_commit:
      assembler.begin("bulk commit", {Feature::tma});
      assembler.emit([](Thread& thread) {
        for (const Engine engine : {Engine::bulk_read, Engine::bulk})
          thread.machine->order.commit(thread.index, engine);
      });
      return;
  }
}

void assemble(const thread::WaitGroup& wait, Assembler& assembler) {
  using Kind = thread::WaitGroup::Kind;
  const Features needs{wait.kind == Kind::wgmma ? Feature::wgmma : Feature::tma};
  assembler.begin("wait", wait.kind == Kind::async_copy ? Features{} : needs);
  assembler.require(wait.pending >= 0, "the count is negative");
  if (wait.kind == Kind::wgmma) {
    emit_aligned(assembler, [wait](Thread& thread) {
      HappensBefore& order = thread.machine->order;
      order.wait(thread.index, Engine::wgmma, wait.pending);
      thread.registers.retire(order.retired(thread.index, Engine::wgmma));
    });
    return;
  }
  assembler.emit([wait](Thread& thread) {
    HappensBefore& order = thread.machine->order;
    order.wait(thread.index, wait.kind == Kind::async_copy ? Engine::async_copy : Engine::bulk_read, wait.pending);
    if (wait.kind == Kind::bulk) order.wait(thread.index, Engine::bulk, wait.pending);
  });
}

void assemble(const thread::SetRegisters& set, Assembler& assembler) {
  assembler.begin("setmaxnreg", {Feature::setmaxnreg});
  assembler.require(set.count >= 24 && set.count <= 256 && set.count % 8 == 0,
                    "the count must be a multiple of 8 from 24 to 256");
  assembler.emit(Quorum::warpgroup, [set](Thread& first) { set_registers(first, set); });
}

}  // namespace tilejit::sim
