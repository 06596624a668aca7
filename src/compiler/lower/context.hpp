#pragma once
#include <functional>
#include <map>
#include <string>

#include "compiler/analysis/schedule.hpp"
#include "compiler/thread/module.hpp"

namespace tilejit::lower {

using ir::Buffer;
using ir::Expr;
using ir::Var;

/// The thread-level kernel under construction.
class Context {
 public:
  /// `arguments` are the program's tensors by argument number, null for a scalar.
  Context(const passes::Schedule& schedule, std::vector<Buffer> arguments, thread::Kernel& kernel);

  const passes::Schedule& schedule() const { return *schedule_; }
  const layout::FragmentLayout& fragment_layout(const Buffer& buffer) const;
  const layout::SharedLayout& shared_layout(const Buffer& buffer) const { return schedule_->shared_layouts.at(buffer); }

  /// Starts the code of a group, whose threads `thread` numbers from 0.
  void enter_group(const passes::Schedule& group, Expr thread);
  const Expr& thread() const { return thread_; }
  Expr lane() const;
  /// In a form that lets the CUDA compiler keep it in a uniform register.
  Expr uniform_warp();
  Expr shared_base() const { return ir::ref(kernel_.shared_base); }

  void set_location(const Location& where) { where_ = where; }
  void emit(thread::StmtNode node);
  void comment(std::string text) { emit(thread::Comment{std::move(text)}); }
  void barrier();
  /// Whether the group's warpgroups run different copies of its code.
  bool waits_apart() const { return !schedule_->solo_fragments.empty(); }
  void check(const Expr& condition, std::string message);

  /// What `body` emits.
  thread::Block capture(const std::function<void()>& body);
  void when(const Expr& condition, const std::function<void()>& body);
  void repeat(std::string name, int count, const std::function<void(const Expr&)>& body,
              thread::Unroll unroll = thread::Unroll::fully);
  Expr bind(std::string name, const Expr& value);
  Buffer declare(std::string name, DType dtype, int count);

  /// Declares the array that holds this thread's part of a fragment or a variable.
  void declare_registers(const Buffer& buffer, bool holds_wgmma_sums = false, bool cleared_by_wgmma = false);
  /// A fragment that the schedule doesn't know.
  Buffer declare_fragment(std::string name, DType dtype, const layout::FragmentLayout& layout);
  const Buffer& registers(const Buffer& buffer) const { return registers_.at(buffer); }

  // Kernel parameters are added on first use.
  void use_pointer(const Buffer& tensor);
  Expr stride(const Buffer& tensor, int dim);
  int tensor_map(const Buffer& tensor, std::vector<int> box, int swizzle_bytes);

  /// How many other accumulators have so far taken a product whose operands could equal this one's.
  int count_twins(const ir::Gemm& gemm);

 private:
  int argument_of(const Buffer& tensor) const;
  const thread::Parameter& parameter(KernelParameter source, const thread::Parameter& if_new);

  const passes::Schedule* schedule_;
  std::vector<Buffer> arguments_;
  thread::Kernel& kernel_;
  thread::Block* block_;
  Location where_;
  Expr thread_;
  Expr warp_;
  std::map<std::tuple<Buffer, Buffer, bool>, std::vector<Buffer>>
      twins_;  ///< Accumulators, by their operands in shared memory.
  std::map<Buffer, Buffer> registers_;
  ir::BufferSet wgmma_sums_;  ///< Their register arrays.
  std::map<Buffer, layout::FragmentLayout> own_layouts_;
};

}  // namespace tilejit::lower
