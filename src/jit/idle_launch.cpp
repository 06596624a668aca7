#include "jit/idle_launch.hpp"

#include <algorithm>

#include "compiler/ir/signature.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit::detail {
namespace {

bool has_no_blocks(const Specialization& code, std::span<const std::int64_t> values) {
  if (!code.has_program()) {
    const cache::BundledFunction* function = code.bundle()->function(code.call().kernel->kernel(), code.call().values);
    return std::ranges::all_of(function->codes.front().artifact.kernels,
                               [&](const KernelPlan& plan) { return block_count(plan, values) == 0; });
  }
  const auto is_below_one = [&](const ir::Expr& extent) {
    const std::optional<Formula> formula = ir::to_formula(extent, code.program());
    return formula && evaluate(*formula, values) < 1;
  };
  return std::ranges::all_of(code.program().kernels,
                             [&](const ir::Kernel& kernel) { return std::ranges::any_of(kernel.grid, is_below_one); });
}

}  // namespace

bool does_nothing(const Specialization& code, const BoundCall& call) {
  bool has_empty = false, has_output = false, has_filled_output = false;
  const BoundArgument* argument = call.arguments.data();
  for (const ParameterSpec& spec : code.signature().parameters) {
    const bool is_empty = !spec.is_scalar && argument->bounds.end == 0;
    has_empty |= is_empty;
    has_output |= spec.written;
    has_filled_output |= spec.written && !is_empty;
    ++argument;
  }
  return has_empty && ((has_output && !has_filled_output) || has_no_blocks(code, call.values));
}

}  // namespace tilejit::detail
