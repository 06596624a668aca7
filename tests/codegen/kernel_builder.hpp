// Writes thread IR by hand, to reach forms that the lowering rarely or never asks for.
#pragma once
#include <map>
#include <string>
#include <vector>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/thread/module.hpp"

namespace tilejit::test {

class KernelBuilder {
 public:
  explicit KernelBuilder(std::string_view target, int threads = 128);

  const Target& target() const { return module_.target; }
  thread::Kernel& kernel() { return module_.kernels.front(); }
  ir::Expr thread_index() { return ir::ref(kernel().thread_index); }

  void add(thread::StmtNode node) { kernel().body.push_back({std::move(node), {}}); }

  ir::Buffer pointer(std::string name, DType dtype, bool read_only = false);
  ir::Expr scalar(const ir::Var& var);
  int tensor_map(int rank);
  thread::Registers declare(std::string name, DType dtype, int count);

  /// A place that differs from thread to thread and from call to call.
  thread::Address address(ir::Space space, DType dtype);

  /// A value that the CUDA compiler can't know, and a use that it can't remove.
  ir::Expr unknown(DType dtype);
  thread::Registers unknown(DType dtype, int count);
  void keep(const ir::Expr& value);
  void keep(const thread::Registers& registers);

  std::string source() const;
  /// Compiles to a cubin and returns the log.
  std::string compile() const;

 private:
  thread::Module module_;
  std::map<DType, ir::Buffer> globals_;
  int addresses_ = 0;
};

std::vector<DType> all_dtypes();

}  // namespace tilejit::test
