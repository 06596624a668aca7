#include "inspect/sim/interpreter/ring.hpp"

#include <algorithm>

namespace tilejit::sim {

void Ring::acquire(const Tiles& tiles, const Location& where) {
  await_([&] { return std::ssize(full_) < channel_->slots; },
         fmt::format("the channel {} has no free slot; a reader hasn't released one", channel_->name), where);
  for (Array* tile : tiles) tile->forget();
}

void Ring::commit(const Tiles& tiles, const Location& where) {
  Slot& slot = full_.emplace_back(Slot{.committed_at = where});
  for (const Array* tile : tiles) slot.tiles.push_back(tile->contents());
}

void Ring::wait(int role, const Tiles& tiles, const Location& where) {
  const std::size_t& next = released_.at(role);
  await_([&] { return next < full_.size(); },
         fmt::format("the channel {} has no full slot; a commit is missing, or a wait is surplus", channel_->name),
         where);
  for (std::size_t tile = 0; tile < tiles.size(); ++tile) tiles[tile]->assign(full_[next].tiles[tile]);
}

void Ring::release(int role) {
  ++released_.at(role);
  if (std::ranges::any_of(released_, [](const auto& reader) { return reader.second == 0; })) return;
  full_.pop_front();
  for (auto& [reader, count] : released_) --count;
}

void Ring::check_drained(const std::vector<std::string>& role_names) const {
  for (const auto& [reader, count] : released_) {
    if (count == full_.size()) continue;
    fail_at(
        full_[count].committed_at,
        "the block ends, and the role {} hasn't waited for this commit of the channel {}. The commit is surplus, or "
        "a wait is missing",
        role_names[reader], channel_->name);
  }
}

}  // namespace tilejit::sim
