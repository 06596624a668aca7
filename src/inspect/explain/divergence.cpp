#include "inspect/explain/divergence.hpp"

#include <algorithm>

#include "base/overloaded.hpp"

namespace tilejit::explain {

Divergence::Divergence(const thread::Kernel& kernel) : varying_{kernel.thread_index.get()} {
  // A loop can carry a difference back to statements before the one that made it.
  for (std::size_t known = 0; known < varying_.size();) {
    known = varying_.size();
    visit(kernel.body, nullptr);
  }
}

bool Divergence::varies(const ir::Expr& expr) const {
  if (!expr || expr->op == ir::Op::warp_uniform) return false;
  return varying_.contains(expr->var.get()) || varying_.contains(expr->buffer.get()) ||
         std::ranges::any_of(expr->operands, [&](const ir::Expr& operand) { return varies(operand); });
}

void Divergence::visit(const thread::Block& block, const thread::Stmt* fork) {
  const auto mark = [&](const auto& node, bool differs = true) {
    if (node && differs) varying_.insert(node.get());
  };
  // Lanes that skip an array's declaration, as all but the producer's do, never read it.
  const auto misses_lanes = [&](const ir::Buffer& array) { return declared_under_[array.get()] != fork; };
  const thread::Stmt* current = nullptr;
  const Overloaded follow{
      [&](const thread::Declare& declare) { declared_under_[declare.array.get()] = fork; },
      [&](const thread::Let& let) { mark(let.var, varies(let.value)); },
      [&](const thread::Assign& assign) {
        mark(assign.target.array,
             misses_lanes(assign.target.array) || varies(assign.value) || varies(assign.target.index));
      },
      [&](const thread::Move& move) {
        mark(move.target.array, misses_lanes(move.target.array) || varying_.contains(move.source.array.get()));
      },
      [&](const thread::PairArithmetic& pairs) { mark(pairs.target.array); },
      [&](const thread::Read& read) { mark(read.result, varies(read.source.offset) || varies(read.guard)); },
      [&](const thread::ReadVector& read) {
        mark(read.target.array, misses_lanes(read.target.array) || varies(read.source.offset) || varies(read.guard));
      },
      [&](const thread::TestAlignment& test) { mark(test.result, varies(test.address.offset)); },
      [&](const thread::Atomic& atomic) { mark(atomic.previous); },
      [&](const thread::Shuffle& shuffle) { mark(shuffle.result, varies(shuffle.value)); },
      [&](const thread::Elect& elect) { mark(elect.result); },
      [&](const thread::LoadMatrix& load) { mark(load.target.array); },
      [&](const thread::Mma& mma) { mark(mma.c.array); },
      [&](const thread::Wgmma& wgmma) { mark(wgmma.c.array); },
      [&](const thread::For& loop) {
        mark(loop.var, varies(loop.start));
        visit(loop.body, varies(loop.start) || varies(loop.stop) || varies(loop.goes_on) ? current : fork);
      },
      [&](const thread::If& branch) {
        visit(branch.then_body, varies(branch.condition) ? current : fork);
        visit(branch.else_body, varies(branch.condition) ? current : fork);
      },
      [](const OneOf<thread::Comment, thread::Check, thread::Write, thread::WriteVector, thread::AddVector,
                     thread::AwaitFlag, thread::Print, thread::Barrier, thread::Pace, thread::EventBarrier,
                     thread::Signal, thread::WaitGroup, thread::AsyncCopy, thread::StoreMatrix, thread::Pin,
                     thread::MbarrierInit, thread::MbarrierArrive, thread::MbarrierWait, thread::RemoteWrite,
                     thread::TmaLoad, thread::TmaStore, thread::PrefetchMap, thread::SetRegisters> auto&) {},
  };
  for (const thread::Stmt& stmt : block) std::visit(follow, (current = &stmt)->node);
}

}  // namespace tilejit::explain
