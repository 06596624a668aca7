#pragma once
#include "artifact/target.hpp"
#include "artifact/variant.hpp"
#include "ir/program.hpp"
#include "passes/passes.hpp"
#include "thread/module.hpp"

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
