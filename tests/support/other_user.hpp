#pragma once
#include <unistd.h>

#include "support/process.hpp"

namespace tilejit::test {

/// Runs `body` in a child that permissions bind, as they don't bind root.
inline bool succeeds_unprivileged(const std::function<bool()>& body) {
  constexpr uid_t nobody = 65534;
  return succeeded(start_child([&] { return (geteuid() != 0 || setuid(nobody) == 0) && body(); }));
}

}  // namespace tilejit::test
