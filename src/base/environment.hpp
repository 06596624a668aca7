#pragma once
#include <cstdlib>
#include <string>

namespace tilejit {

/// An environment variable's value; empty if it is unset.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace tilejit
