#pragma once
#include <memory>
#include <string>

#include "runtime/cache/winner.hpp"
#include "runtime/launch/parameter_list.hpp"

namespace tilejit::detail {

/// What a specialisation is called in recordings, bundles and messages.
struct Call {
  std::shared_ptr<const ParameterList> kernel;
  cache::StoredCandidate values;  ///< In the kernel function's own types.
};

/// A number comes in the widest type of its kind.
ParameterValue value_of(const cache::StoredParameter& stored);

inline std::string to_string(const Call& call) { return call.kernel->describe(cache::borrow(call.values)); }
inline std::vector<std::string> stored_names(const Call& call) {
  return call.kernel->stored_names(cache::borrow(call.values));
}

}  // namespace tilejit::detail
