#pragma once
#include "inspect/explain/findings.hpp"

namespace tilejit::explain {

/// What concerns a kernel as a whole: its roles, its pipelines, and what it takes of an SM.
std::vector<Fact> facts_of(const thread::Kernel& kernel, const Roles& roles, const CompileLog& log);

}  // namespace tilejit::explain
