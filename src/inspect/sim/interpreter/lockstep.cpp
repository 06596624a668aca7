#include "inspect/sim/interpreter/lockstep.hpp"

#include <utility>

#include "base/math.hpp"

namespace tilejit::sim {

void Lockstep::run(int blocks, const std::function<void(int)>& body) {
  gathering_.resize(blocks);
  blocks == 1 ? body(0) : blocks_.run(blocks, body);
}

const Lockstep::Shares& Lockstep::gather(const ir::Reduce& reduce, std::vector<Value> share, const Location& where) {
  constexpr std::string_view rule = "all the blocks of a cluster must run the same cluster reductions";
  const int blocks = count_of(gathering_);
  if (arrived_ > 0 && meeting_at_ != &reduce) {
    fail_at(where, "{}, but this one is reached while another block waits in the one at {}", rule,
            to_string(meeting_where_));
  }
  meeting_at_ = &reduce;
  meeting_where_ = where;
  gathering_[blocks == 1 ? 0 : blocks_.running()] = std::move(share);
  if (++arrived_ == blocks) {
    gathered_ = std::exchange(gathering_, Shares(blocks));
    arrived_ = 0;
    ++rounds_;
  } else if (!blocks_.await([this, round = rounds_] { return rounds_ > round; })) {
    fail_at(where, "{}, but only {} of {} reach this one", rule, arrived_, blocks);
  }
  return gathered_;
}

}  // namespace tilejit::sim
