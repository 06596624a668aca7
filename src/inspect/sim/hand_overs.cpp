#include "inspect/sim/hand_overs.hpp"

#include "base/math.hpp"

namespace tilejit::sim {

void merge(Releases& known, const Releases& more) {
  known.resize(std::max(known.size(), more.size()));
  for (std::size_t block = 0; block < more.size(); ++block) known[block] = std::max(known[block], more[block]);
}

int count_release(Releases& known, int block) {
  known.resize(std::max(count_of(known), block + 1));
  return ++known[block];
}

std::optional<int> HandOvers::hidden_writer(const std::byte* element, int block, const Releases& known) const {
  const auto found = writes_.find(element);
  if (found == writes_.end()) return std::nullopt;
  const auto [writer, release] = found->second;
  if (writer == block || (writer < count_of(known) && known[writer] >= release)) return std::nullopt;
  return writer;
}

void require_flag_reached(std::string_view name, DType dtype, Value flag, Value value, bool exactly,
                          const Origins& origins) {
  if (exactly) {
    if (flag.defined() && flag.bits == value.bits) return;
    fail("this wait may never end: no block that comes earlier in the grid leaves this one of {} raised", name);
  }
  const Value highest = combine(ir::Op::max, dtype, flag, value);
  if (!highest.defined()) fail("{}", origins.explain(highest.origin, fmt::format("a wait on {}", name)));
  if (highest.bits == flag.bits) return;
  fail(
      "this wait may never end: it needs {} to reach {}, but the blocks that come earlier in the grid leave it at {}. "
      "A GPU need not start a later block while this one waits",
      name, value.integer(), flag.integer());
}

}  // namespace tilejit::sim
