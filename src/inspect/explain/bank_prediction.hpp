// Bank conflicts, from the very address expressions that are printed as CUDA.
//
// Each shared access is evaluated in every warp, for every iteration of the loops that its address and its conditions
// depend on. What only a launch knows is tried with a few values in an address, and holds in a condition.
#pragma once
#include <map>

#include "compiler/layout/banks.hpp"
#include "compiler/thread/module.hpp"

namespace tilejit::explain {

struct BankPrediction {
  enum class Basis : std::uint8_t {
    counted,     ///< The cost is that of a block.
    exhaustive,  ///< Every case was tried, but a launch decides how often each comes, so only the ways tell.
    sampled,     ///< Only some were tried.
    data,        ///< Each lane's address comes from its data, so there is no prediction.
  };
  Basis basis = Basis::counted;
  layout::BankCost cost;

  void add(const BankPrediction& other);
};

/// For each statement that loads from shared memory or stores to it.
std::map<const thread::Stmt*, BankPrediction> predict_banks(const thread::Kernel& kernel);

}  // namespace tilejit::explain
