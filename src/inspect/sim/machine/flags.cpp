#include "inspect/sim/machine/flags.hpp"

#include <utility>

namespace tilejit::sim {

void Flags::acquire(int thread, const std::byte* flag) {
  order_.acquire(thread, within_[flag].snapshot());
  acquired_.push_back({thread, order_.mark(thread), hand_overs_.at_flag(flag)});
}

void Flags::release(int thread, const std::byte* flag) {
  const Observer observer = order_.observer(thread);
  const int number = count_release(own_, block_);
  for (const Written& write : std::exchange(unpublished_, {})) {
    const bool is_over = order_.is_over(write.access, observer);
    hand_overs_.note_write(write.element, block_, is_over ? number : HandOvers::unpublished);
    if (!is_over) unpublished_.push_back(write);
  }
  merge(hand_overs_.at_flag(flag), own_);
  merge(hand_overs_.at_flag(flag), known_to(observer));
  order_.release(thread, within_[flag]);
}

Bytes Flags::touch(const Argument& argument, Bytes bytes, int count, const Access& access, const Observer& observer) {
  const Site& site = *access.site;
  const int size = size_of(argument.dtype);
  for (int at = 0; at < count; at += size) {
    const std::byte* const element = bytes.data + at;
    std::optional<int> writer = hand_overs_.hidden_writer(element, block_, {});
    if (writer) {
      writer = hand_overs_.hidden_writer(element, block_,
                                         uses_async_proxy(site.engine) ? fenced_[access.thread] : known_to(observer));
    }
    if (writer && site.mode != Mode::read) {
      fail("race between blocks: no release and acquire{} order this {} of {} after block {}'s write",
           uses_async_proxy(site.engine) ? ", with a proxy fence," : "", site.instruction, site.buffer, *writer);
    }
    if (writer) {
      if (bytes.origins != origins_.data()) {
        for (int i = 0; i < count; ++i) origins_.at(i) = (bytes + i).origin(1);
        bytes.origins = origins_.data();
      }
      (bytes + at).mark(size, Origin::other_block);
    }
    if (site.mode == Mode::write) {
      hand_overs_.note_write(element, block_, HandOvers::unpublished);
      unpublished_.push_back({element, access});
    }
  }
  return bytes;
}

Releases Flags::known_to(const Observer& observer) const {
  Releases known;
  for (const Acquired& acquired : acquired_) {
    if (observer.knows(acquired.thread, acquired.epoch)) merge(known, acquired.known);
  }
  return known;
}

}  // namespace tilejit::sim
