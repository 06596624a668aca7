#pragma once
#include <functional>

namespace tilejit::detail {

/// Runs `work`, which must not throw, on one of the process's background threads, and then `done`. Work that hasn't
/// begun is dropped at `exit`, and in a forked child, which calls only `done`.
void run_in_background(std::function<void()> work, std::function<void()> done = {});

}  // namespace tilejit::detail
