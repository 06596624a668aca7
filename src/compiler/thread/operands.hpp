#pragma once
#include "base/overloaded.hpp"
#include "compiler/thread/module.hpp"

namespace tilejit::thread {

/// Calls `visit` with each expression, address, run of registers, list of expressions and nested block of a statement.
/// An expression may be null. A new statement doesn't compile until it is listed here.
template <class Visit>
void for_each_operand(StmtNode& node, const Visit& visit) {
  const auto all = [&](auto&... operands) { (visit(operands), ...); };
  std::visit(
      Overloaded{
          [&](Check& check) { all(check.condition, check.values); },
          [&](Let& let) { all(let.value); },
          [&](Assign& assign) { all(assign.target, assign.value); },
          [&](Move& move) { all(move.target, move.source); },
          [&](PairArithmetic& pairs) {
            all(pairs.target, pairs.left, pairs.right);
            if (pairs.addend) all(*pairs.addend);
          },
          [&](For& loop) { all(loop.start, loop.stop, loop.body, loop.goes_on); },
          [&](If& branch) { all(branch.condition, branch.then_body, branch.else_body); },
          [&](Read& read) { all(read.source, read.guard); },
          [&](Write& write) { all(write.target, write.value, write.guard); },
          [&](OneOf<ReadVector, WriteVector, AddVector> auto& move) { all(move.target, move.source, move.guard); },
          [&](TestAlignment& test) { all(test.address); },
          [&](Atomic& atomic) { all(atomic.target, atomic.value, atomic.guard, atomic.expected); },
          [&](AwaitFlag& wait) { all(wait.flag, wait.value); },
          [&](Print& print) { all(print.values); },
          [&](Shuffle& shuffle) { all(shuffle.value, shuffle.lane); },
          [&](Pace& pace) { all(pace.id); },
          [&](AsyncCopy& copy) { all(copy.target, copy.source, copy.source_bytes); },
          [&](LoadMatrix& load) { all(load.target, load.row); },
          [&](StoreMatrix& store) { all(store.row, store.source); },
          [&](Mma& mma) { all(mma.c, mma.a, mma.b); },
          [&](Wgmma& wgmma) {
            all(wgmma.c, wgmma.a, wgmma.a_descriptor, wgmma.b_descriptor, wgmma.accumulate, wgmma.twin);
          },
          [&](MbarrierInit& init) { all(init.barrier); },
          [&](MbarrierArrive& arrive) { all(arrive.barrier, arrive.block); },
          [&](MbarrierWait& wait) { all(wait.barrier, wait.parity); },
          [&](RemoteWrite& write) { all(write.target, write.value, write.barrier, write.block); },
          [&](TmaLoad& load) { all(load.target, load.coordinates, load.barrier, load.evict_first); },
          [&](TmaStore& store) { all(store.coordinates, store.source); },
          [](OneOf<Comment, Declare, Elect, Barrier, EventBarrier, Signal, WaitGroup, Pin, PrefetchMap,
                   SetRegisters> auto&) {},
      },
      node);
}

}  // namespace tilejit::thread
