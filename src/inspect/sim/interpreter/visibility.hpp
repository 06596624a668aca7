#pragma once
#include <utility>

#include "inspect/sim/hand_overs.hpp"

namespace tilejit::sim {

/// What the running block may see of the writes of the kernel's other blocks.
class Visibility {
 public:
  struct Block {
    int number = 0;
    int next_release = 1;
    Releases known;
  };

  /// Gives the one that ran until now.
  Block switch_to(Block block) { return std::exchange(block_, std::move(block)); }

  void note_write(const std::byte* element) { hand_overs_.note_write(element, block_.number, block_.next_release); }
  bool is_hidden(const std::byte* element) const {
    return hand_overs_.hidden_writer(element, block_.number, block_.known).has_value();
  }

  void acquire(const std::byte* flag) { merge(block_.known, hand_overs_.at_flag(flag)); }
  void release(const std::byte* flag) {
    block_.next_release = count_release(block_.known, block_.number) + 1;
    merge(hand_overs_.at_flag(flag), block_.known);
  }

 private:
  HandOvers hand_overs_;
  Block block_;
};

}  // namespace tilejit::sim
