// The thread IR's instructions that are PTX. Each function returns a call, and includes its wrapper in the prelude.
#pragma once
#include <string>

#include "compiler/codegen/expressions.hpp"
#include "target/instructions.hpp"

namespace tilejit::codegen {

/// That of the first form of this kind that the features allow, with `variant` filled in.
std::string copy_opcode(CopyKind kind, Features features, std::string_view variant);

std::string print_call(Context& context, const thread::Read& read);
std::string print_call(Context& context, const thread::Write& write);
std::string print_call(Context& context, const thread::ReadVector& read);
std::string print_call(Context& context, const thread::WriteVector& write);
std::string print_call(Context& context, const thread::Atomic& atomic);
std::string print_call(Context& context, const thread::AddVector& add);
std::string print_call(Context& context, const thread::AwaitFlag& wait);
std::string print_call(Context& context, const thread::AsyncCopy& copy);
std::string print_call(Context& context, const thread::TmaLoad& load);
std::string print_call(Context& context, const thread::TmaStore& store);
std::string print_call(Context& context, const thread::PrefetchMap& prefetch);

std::string print_call(Context& context, const thread::LoadMatrix& load);
std::string print_call(Context& context, const thread::StoreMatrix& store);
std::string print_call(Context& context, const thread::Mma& mma);
std::string print_call(Context& context, const thread::Wgmma& wgmma);

std::string print_call(Context& context, const thread::Barrier& barrier);
std::string print_call(Context& context, const thread::Pace& pace);
std::string print_call(Context& context, const thread::EventBarrier& event);
std::string print_call(Context& context, thread::Signal signal);
std::string print_call(Context& context, const thread::WaitGroup& wait);
std::string print_call(Context& context, const thread::MbarrierInit& init);
std::string print_call(Context& context, const thread::MbarrierArrive& arrive);
std::string print_call(Context& context, const thread::MbarrierWait& wait);
std::string print_call(Context& context, const thread::RemoteWrite& write);
std::string print_call(Context& context, const thread::SetRegisters& set);

}  // namespace tilejit::codegen
