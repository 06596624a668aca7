// What the compiler made of a kernel, in a form that tests can state.
#pragma once
#include <functional>
#include <string>
#include <tilejit/tilejit.hpp>

#include "compiler/thread/module.hpp"
#include "inspect/explain/memory_access.hpp"
#include "support/test.hpp"

namespace T = tilejit::lang;

namespace tilejit::test {

class Lowered {
 public:
  /// For dense tensors whose rows have this alignment. `kernel` counts among the function's.
  Lowered(const std::function<void()>& function, std::string_view target, int alignment = 16, int kernel = 0);

  const thread::Kernel& kernel() const { return module_.kernels.at(kernel_); }

  /// The synchronisation and tensor-core instructions of the user's threads in order, with braces for rolled loops:
  /// "{ full wgmma wait1 release } wait0".
  std::string outline() const;

  /// Of the innermost loop with a wgmma, without its braces. With several, the first.
  std::string steady_outline() const;

  /// The scheduler's estimate for the first loop that it ordered.
  int cycles() const { return cycles_; }

  /// One a line.
  std::string remarks() const;

  template <class Instruction>
  std::vector<Instruction> all() const {
    std::vector<Instruction> found;
    explain::for_each_instruction(kernel().body, [&](const thread::Stmt& stmt) {
      if (const auto* instruction = std::get_if<Instruction>(&stmt.node)) found.push_back(*instruction);
    });
    return found;
  }

 private:
  thread::Module module_;
  int kernel_;
  int cycles_ = 0;
};

struct GemmConfig {
  int m = 128;
  int n = 256;
  int stages = 4;
  int threads = 256;
  int cluster = 1;
  int teams = 1;  ///< Above 1, the kernel is persistent.
};

void gemm(GemmConfig config);

/// `copies` attention loops, one after another. They may skip every third iteration.
void attention(int copies = 1, int rows = 128, bool skips = false);

}  // namespace tilejit::test
