#include "inspect/sim/machine/machine.hpp"

#include "inspect/sim/machine/cluster.hpp"

namespace tilejit::sim {

Machine::Machine(Cluster& home, int rank_in_cluster)
    : cluster(home),
      launch(home.launch),
      order(home.order),
      scheduler(home.scheduler),
      rank(rank_in_cluster),
      block(home.numbering.first_block + rank),
      first_thread(rank * home.numbering.stride),
      shared_memory(launch.kernel.plan.shared_bytes),
      uniform_values(launch.kernel.plan.threads / warp_size) {
  shared_memory.forget(Origin::unwritten_shared);
}

void Machine::check_exit() const {
  const std::string& kernel = launch.kernel.plan.symbol;
  for (const auto& [id, event] : events) event.check_taken();
  for (const Mbarrier& mbarrier : mbarriers) {
    if (const Site* const load = mbarrier.load_in_flight()) {
      fail_at(load->where, "block {} of {} exits while this {} of {} may still be in flight.", block, kernel,
              load->instruction, load->buffer);
    }
  }
  for (const auto& [sender, arrival] : remote_arrivals) {
    bool is_awaited = false;
    for (int thread = first_thread; thread < first_thread + launch.kernel.plan.threads && !is_awaited; ++thread) {
      is_awaited = order.is_over(arrival, order.observer(thread));
    }
    if (is_awaited) continue;
    fail_at(arrival.site->where,
            "block {} of {} may have exited before {}thread {} arrives on its mbarrier {}: none of its threads is "
            "ordered after that.",
            block, kernel, cluster.numbering.owner(sender), cluster.numbering.in_block(sender), arrival.site->buffer);
  }
}

Bytes Machine::shared(std::int64_t offset, int bytes, int alignment, const Access& access, const Observer& observer) {
  const Site& site = *access.site;
  const auto what = [&] {
    return fmt::format("{}{}{}", site.instruction, site.buffer.empty() ? "" : " of ", site.buffer);
  };
  if (offset < 0 || offset + bytes > shared_memory.size()) {
    fail("out-of-bounds {}: {} bytes at offset {} of the block's {} bytes of shared memory", what(), bytes, offset,
         shared_memory.size());
  }
  if ((offset & (alignment - 1)) != 0) {
    fail("misaligned {}: the shared offset {} is no multiple of {}", what(), offset, alignment);
  }
  cluster.races.shared(rank, offset, bytes, access, observer);
  const Bytes result = shared_memory.at(offset);
  if (site.mode != Mode::write)
    std::replace(result.origins, result.origins + bytes, Origin::unwritten_shared, site.unwritten);
  return result;
}

Bytes Machine::global(Argument& argument, std::int64_t offset, int bytes, int alignment, const Access& access,
                      const Observer& observer) {
  if (argument.is_all_memory) {
    require_mapped(argument.name, argument.data + offset, bytes, access.site->mode != Mode::read);
  } else if (!argument.footprint.contains(offset, bytes)) {
    fail("out-of-bounds {} of {}: {} bytes at element offset {} are not all in the tensor", access.site->instruction,
         argument.name, bytes, offset / size_of(argument.dtype));
  }
  const Bytes result = argument.base() + offset;
  if ((reinterpret_cast<std::uintptr_t>(result.data) & (alignment - 1)) != 0) {
    fail("misaligned {} of {}: the address of element offset {} is no multiple of {} bytes", access.site->instruction,
         argument.name, offset / size_of(argument.dtype), alignment);
  }
  const bool writes = access.site->mode != Mode::read;
  argument.is_changed |= writes;
  if (launch.kernel.plan.early_start && (writes || !argument.is_settled))
    cluster.require_last_grid_ended(access, observer);
  if (!argument.written) return result;
  cluster.races.global(result.data, bytes, access, observer);
  return cluster.flags ? cluster.flags->touch(argument, result, bytes, access, observer) : result;
}

void Machine::fail_undefined(Origin origin, std::string_view use, std::string_view name) const {
  fail("{}", launch.origins.explain(origin, fmt::format("{}{}", use, name)));
}

}  // namespace tilejit::sim
