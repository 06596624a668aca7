#include "runtime/launch/idle_launch.hpp"

namespace tilejit::detail {

bool does_nothing(const Specialization& code, const BoundCall& call) {
  bool has_empty = false, has_output = false, has_filled_output = false;
  const BoundArgument* argument = call.arguments.data();
  for (const ParameterSpec& spec : code.signature().parameters) {
    const bool is_empty = !spec.is_scalar && argument->bounds.end == 0;
    has_empty |= is_empty;
    has_output |= spec.written;
    has_filled_output |= spec.written && !is_empty;
    ++argument;
  }
  return has_empty && ((has_output && !has_filled_output) || code.has_no_blocks(call.values));
}

}  // namespace tilejit::detail
