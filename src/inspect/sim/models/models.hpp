// One model for each statement of the thread IR. They follow the PTX manual and share no code with the compiler's
// layouts, so that a mistake in one can't cancel a mistake in the other.
#pragma once
#include "inspect/sim/machine/assembler.hpp"

namespace tilejit::sim {

/// Appends the whole kernel's steps.
void assemble(const thread::Kernel& kernel, Assembler& assembler);

// memory.cpp
/// What red and a TMA reduce do to `bytes` of a tensor. The second keeps subnormals of f32.
void add_elements(Bytes sums, Bytes terms, int bytes, DType dtype, bool by_tma);
void assemble(const thread::Read& read, Assembler& assembler);
void assemble(const thread::Write& write, Assembler& assembler);
void assemble(const thread::ReadVector& read, Assembler& assembler);
void assemble(const thread::WriteVector& write, Assembler& assembler);
void assemble(const thread::TestAlignment& test, Assembler& assembler);
void assemble(const thread::Atomic& atomic, Assembler& assembler);
void assemble(const thread::AddVector& add, Assembler& assembler);
void assemble(const thread::AwaitFlag& wait, Assembler& assembler);
void assemble(const thread::AsyncCopy& copy, Assembler& assembler);

// warp.cpp
void assemble(const thread::Shuffle& shuffle, Assembler& assembler);
void assemble(const thread::Elect& elect, Assembler& assembler);
void assemble(const thread::LoadMatrix& load, Assembler& assembler);
void assemble(const thread::StoreMatrix& store, Assembler& assembler);
void assemble(const thread::Mma& mma, Assembler& assembler);

// wgmma.cpp
void assemble(const thread::Wgmma& wgmma, Assembler& assembler);

// synchronisation.cpp
void assemble(const thread::Barrier& barrier, Assembler& assembler);
void assemble(const thread::Pace& pace, Assembler& assembler);
void assemble(const thread::EventBarrier& event, Assembler& assembler);
void assemble(thread::Signal signal, Assembler& assembler);
void assemble(const thread::WaitGroup& wait, Assembler& assembler);
void assemble(const thread::SetRegisters& set, Assembler& assembler);

// tma.cpp
void assemble(const thread::MbarrierInit& init, Assembler& assembler);
void assemble(const thread::MbarrierArrive& arrive, Assembler& assembler);
void assemble(const thread::MbarrierWait& wait, Assembler& assembler);
void assemble(const thread::RemoteWrite& write, Assembler& assembler);
void assemble(const thread::TmaLoad& load, Assembler& assembler);
void assemble(const thread::TmaStore& store, Assembler& assembler);
void assemble(const thread::PrefetchMap& prefetch, Assembler& assembler);

}  // namespace tilejit::sim
