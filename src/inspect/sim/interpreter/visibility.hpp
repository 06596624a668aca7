#pragma once
#include "inspect/sim/hand_overs.hpp"

namespace tilejit::sim {

/// What the running block may see of the writes of the kernel's other blocks.
class Visibility {
 public:
  void begin_block(int block) {
    block_ = block;
    next_release_ = 1;
    known_.clear();
  }

  void note_write(const std::byte* element) { hand_overs_.note_write(element, block_, next_release_); }
  bool is_hidden(const std::byte* element) const {
    return hand_overs_.hidden_writer(element, block_, known_).has_value();
  }

  void acquire(const std::byte* flag) { merge(known_, hand_overs_.at_flag(flag)); }
  void release(const std::byte* flag) {
    next_release_ = count_release(known_, block_) + 1;
    merge(hand_overs_.at_flag(flag), known_);
  }

 private:
  HandOvers hand_overs_;
  int block_ = 0;
  int next_release_ = 1;
  Releases known_;
};

}  // namespace tilejit::sim
