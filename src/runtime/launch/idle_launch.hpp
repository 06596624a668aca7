#pragma once
#include "runtime/artifact/binding.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// Whether no kernel would have a block, or every tensor that they write is empty.
bool does_nothing(const Specialization& code, const BoundCall& call);

/// Whether a call has an empty tensor and nothing to do. That is a variant of its own, which then needs no code.
inline bool is_idle(const Specialization& code, const Binding& binding) {
  for (const ViewClass& view : binding.variant()) {
    if (!view.mappable) [[unlikely]]
      return does_nothing(code, binding.call());
  }
  return false;
}

}  // namespace tilejit::detail
