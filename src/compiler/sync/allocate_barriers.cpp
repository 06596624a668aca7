#include "base/math.hpp"
#include "compiler/analysis/named_barriers.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

void connect(const Schedule& group, const Channel& channel, Wiring& wiring) {
  const int threads = group.kernel.threads;
  if (channel->kind == ChannelKind::turn) {
    wiring.writer_threads = group.team ? threads : layout::warpgroup_size;
    for (int first = 0; first + wiring.writer_threads <= threads * group.kernel.teams; first += wiring.writer_threads)
      wiring.readers.push_back({group.group.first_thread + first, wiring.writer_threads});
  } else if (any_stmt(group.kernel.body,
                      [&](const Stmt& stmt) { return writes_channel(stmt) && channel_of(stmt) == channel; })) {
    wiring.writer_threads = threads;
  } else {
    wiring.readers.push_back({group.group.first_thread, threads});
  }
}

int named_barriers_of(const ChannelNode& channel, const Wiring& wiring) {
  if (channel.barriers) return 0;
  const int readers = count_of(wiring.readers);
  return channel.kind == ChannelKind::ring ? named_barriers_of_ring(channel.slots, readers) : readers;
}

}  // namespace

void allocate_barriers(std::vector<Schedule>& groups) {
  int next = 1;
  std::vector<Channel> channels;
  std::map<Channel, Wiring> wiring;
  for (Schedule& group : groups) {
    if (groups.size() > 1 && !group.group.is_producer) {
      group.group.barrier = next;
      next += group.kernel.teams;
    }
    for (const Channel& channel : group.channels) {
      if (!wiring.contains(channel)) channels.push_back(channel);
      connect(group, channel, wiring[channel]);
    }
  }
  for (const Channel& channel : channels) {
    wiring[channel].first_barrier = next;
    next += named_barriers_of(*channel, wiring[channel]);
  }
  ensure(next <= named_barrier_count, "a block has run out of named barriers");
  for (Schedule& group : groups) group.block.wiring = wiring;
}

}  // namespace tilejit::passes
