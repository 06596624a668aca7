// What the interpreter and the simulator both say of a misused event.
#pragma once
#include <string>

#include "base/error.hpp"

namespace tilejit::sim {

inline std::string describe_surplus_set(std::string_view event, const Location& earlier) {
  return fmt::format(
      "race on the event {}: it is set again, but no event orders this after the wait for the set at {}. A set is "
      "surplus, or a wait is missing",
      event, to_string(earlier));
}

inline std::string describe_unheard_set(std::string_view event) {
  return fmt::format(
      "race on the event {}: the block ends, and no wait has taken this set. The set is surplus, or a wait is missing",
      event);
}

inline std::string describe_unset_event(std::string_view event) {
  return fmt::format("the event {} isn't set; a set is missing, or a wait is surplus", event);
}

}  // namespace tilejit::sim
