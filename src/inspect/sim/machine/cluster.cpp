#include "inspect/sim/machine/cluster.hpp"

#include "inspect/sim/event_faults.hpp"

namespace tilejit::sim {
namespace {

std::deque<Machine> make_blocks(Cluster& cluster) {
  std::deque<Machine> blocks;
  for (int rank = 0; rank < cluster.numbering.blocks; ++rank) blocks.emplace_back(cluster, rank);
  return blocks;
}

std::vector<Thread> make_threads(const Launch& launch, const Numbering& numbering, std::deque<Machine>& blocks) {
  const bool has_wgmma = std::ranges::any_of(launch.arrays, &RegisterArray::used_by_wgmma);
  const Thread model{{std::vector<Value>(launch.slots)}, nullptr, 0, RegisterFile(launch.register_bytes, has_wgmma)};
  std::vector<Thread> threads(numbering.size(), model);
  for (Machine& machine : blocks) {
    for (int number = 0; number < launch.kernel.plan.threads; ++number) {
      Thread& thread = threads[machine.first_thread + number];
      thread.machine = &machine;
      thread.index = machine.first_thread + number;
      thread.slots[launch.block_index_slot].bits = machine.block;
      thread.slots[launch.thread_index_slot].bits = number;
      // As on a GPU, a shared address holds its block's rank in the cluster.
      thread.slots[launch.shared_base_slot].bits = shared_base + (machine.block % launch.kernel.plan.cluster << 24);
    }
  }
  return threads;
}

std::string explain_wait(const Thread& thread) {
  const Machine& machine = *thread.machine;
  if (auto reason = machine.cluster.barrier.explain_wait(thread.index)) return *std::move(reason);
  for (const Mbarrier& mbarrier : machine.mbarriers) {
    if (auto reason = mbarrier.explain_wait(thread.index)) return *std::move(reason);
  }
  for (const auto& [id, event] : machine.events) {
    if (event.holds_up(thread.index)) return describe_unset_event(event.name());
  }
  for (int id = 0; id < std::ssize(machine.barriers); ++id) {
    const Machine::NamedBarrier& barrier = machine.barriers[id];
    if (std::ranges::count(barrier.waiting, thread.index) == 0) continue;
    return fmt::format("barrier {} has {} of its {} threads", id, barrier.arrived.size(), barrier.expected);
  }
  if (std::ranges::count(machine.pool.waiting, thread.index) != 0) {
    return fmt::format("the register budget has only {} to spare for each thread", machine.pool.free);
  }
  return thread.step->quorum == Quorum::warpgroup ? "the rest of the warpgroup doesn't come"
                                                  : "the rest of the warp doesn't come";
}

void check_for_deadlock(Cluster& cluster) {
  const Numbering& numbering = cluster.numbering;
  struct Stuck {
    std::string owner;
    int first;
    int last;
    const Step* step;
    std::string reason;
  };
  std::vector<Stuck> groups;
  for (const Thread& thread : cluster.scheduler.threads()) {
    if (thread.machine == nullptr || cluster.scheduler.has_exited(thread.index)) continue;
    const int number = numbering.in_block(thread.index);
    Stuck stuck{numbering.owner(thread.index), number, number, thread.step, explain_wait(thread)};
    if (!groups.empty() && groups.back().owner == stuck.owner && groups.back().last + 1 == stuck.first &&
        groups.back().step == stuck.step && groups.back().reason == stuck.reason) {
      ++groups.back().last;
    } else {
      groups.push_back(std::move(stuck));
    }
  }
  if (groups.empty()) return;
  std::string lines;
  for (const auto& [owner, first, last, step, reason] : groups) {
    const std::string who =
        first == last ? fmt::format("thread {} waits", first) : fmt::format("threads {}-{} wait", first, last);
    lines +=
        fmt::format("\n  {}{} in the {} at {}: {}.", owner, who, step->instruction, to_string(step->where), reason);
  }
  fail_at(groups.front().step->where, "deadlock in {}block {} of {}:{}", numbering.blocks == 1 ? "" : "the cluster of ",
          numbering.first_block, cluster.launch.kernel.plan.symbol, lines);
}

}  // namespace

Cluster::Cluster(const Launch& launched, int first_block, std::uint64_t seed)
    : launch(launched),
      numbering(first_block, launch.kernel.plan.cluster, launch.kernel.plan.threads),
      order(numbering.size()),
      races(order, numbering, launch.kernel.plan.shared_bytes),
      blocks(make_blocks(*this)),
      scheduler(launch.steps, make_threads(launch, numbering, blocks), seed),
      barrier(numbering.blocks * launch.kernel.plan.threads, order, scheduler),
      follows_last_grid_(numbering.size()) {
  if (launch.hand_overs) flags.emplace(*launch.hand_overs, order, first_block);
}

void Cluster::run() {
  try {
    scheduler.run();
  } catch (const Error& error) {
    const Thread& thread = scheduler.current();
    fail_at(thread.step->where, "{} (thread {}, block {} of {}).", error.what(), numbering.in_block(thread.index),
            thread.machine->block, launch.kernel.plan.symbol);
  }
  check_for_deadlock(*this);
  for (const Machine& machine : blocks) machine.check_exit();
}

Machine& Cluster::block_of_rank(std::int64_t rank) {
  if (rank < 0 || rank >= numbering.blocks) fail("a cluster of {} has no block of rank {}", numbering.blocks, rank);
  return blocks[rank];
}

void Cluster::await_last_grid(int thread) {
  if (follows_last_grid_[thread] == 0) follows_last_grid_[thread] = order.mark(thread);
}

void Cluster::require_last_grid_ended(const Access& access, const Observer& observer) {
  if (follows_last_grid_[access.thread] != 0) return;
  for (int other = 0; other < numbering.size(); ++other) {
    if (follows_last_grid_[other] != 0 && observer.knows(other, follows_last_grid_[other])) {
      return await_last_grid(access.thread);
    }
  }
  fail("the kernel starts early, and no wait for the last grid is ordered before this {} of {}",
       access.site->instruction, access.site->buffer);
}

}  // namespace tilejit::sim
