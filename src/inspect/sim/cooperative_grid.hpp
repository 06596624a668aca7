#pragma once
#include <functional>

#include "inspect/sim/interpreter/coroutines.hpp"
#include "inspect/sim/value.hpp"

namespace tilejit::sim {

/// Runs all the blocks of a kernel with a grid barrier side by side.
class CooperativeGrid {
 public:
  /// Calls `body` with each block's number. Throws if a GPU with the CPU devices' traits couldn't hold them all.
  void run(std::string_view kernel, std::int64_t blocks, int blocks_on_sm, const std::function<void(int)>& body);

  /// Lets the other blocks run until the counter is at least `value`, or `exactly` that. Throws if it never is.
  void await(const std::byte* counter, DType dtype, Value value, bool exactly);

 private:
  Coroutines blocks_;
};

/// How many blocks of this size an SM holds.
int blocks_on_sm(int threads);

}  // namespace tilejit::sim
