#pragma once
#include "compiler/ir/program.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/thread/module.hpp"
#include "runtime/artifact/variant.hpp"
#include "target/target.hpp"

namespace tilejit::lower {

/// Runs the passes on a traced program and lowers it to the thread IR. Throws if it can't fit the target.
thread::Module lower_program(const ir::Program& traced, const Variant& variant, const Target& target);

/// The same, with the decisions behind it.
struct Lowering {
  thread::Module module;
  std::vector<std::vector<passes::Schedule>> roles;  ///< Of each kernel.
};

Lowering lower_with_schedules(const ir::Program& traced, const Variant& variant, const Target& target,
                              const passes::AfterPass& observer = {});

}  // namespace tilejit::lower
