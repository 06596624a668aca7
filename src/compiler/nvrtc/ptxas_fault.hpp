#pragma once
#include <string>
#include <string_view>

namespace tilejit::cuda {

/// Whether optimising this PTX may go wrong. Under a branch that makes a register equal to a constant, ptxas 12.8 and
/// 13.0 put the constant into an `and`, `or` or `xor` of the register's complement, and lose the complement:
///
///   if (x == 2) y = ~x & 7;   // gives 2, not 5
///
/// NVRTC nearly always folds such code first. Nothing in the source can ensure that, since it makes complements itself.
bool meets_ptxas_fault(std::string_view ptx);

/// Whether ptxas 13.0 may take an old result for a new one. Within a basic block, it can overlook that a wgmma has
/// rewritten its sums:
///
///   wgmma c; x = c * 3; wgmma c; y = c * 3;   // y is x
bool repeats_work_on_sums(std::string_view ptx);

/// Starts a basic block before each group of wgmmas, by a branch that is never taken.
std::string with_wgmmas_apart(std::string source);

}  // namespace tilejit::cuda
