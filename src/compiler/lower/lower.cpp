#include "compiler/lower/lower.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/fusion.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/kernel.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/thread/expose_constants.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// Keeps the name readable in a profiler; the suffix keeps it from meaning anything to CUDA.
std::string symbol_for(std::string name, int number) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter > 127 || std::isalnum(letter) == 0; }, '_');
  const bool starts_with_letter = !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0;
  return fmt::format("{}{}_kernel{}", starts_with_letter ? "" : "k", name, number);
}

/// The number of blocks, or the most that there can be.
std::int64_t most_blocks(const Kernel& kernel) {
  const std::int64_t limit = Interval{}.max;
  std::int64_t blocks = 1;
  for (const Expr& extent : kernel.grid)
    blocks = std::clamp<std::int64_t>(blocks * as_integer(extent).value_or(limit), 1, limit);
  return blocks;
}

/// Gives each computed extent of a tensor a variable, which the launch fills in, so that bounds checks don't compute
/// it.
Program with_named_extents(Program program) {
  const auto name_extents = [&](Buffer& tensor) {
    if (!tensor || std::ranges::all_of(tensor->shape, [](const Expr& extent) { return extent->operands.empty(); }))
      return;
    BufferNode named = *tensor;
    for (Expr& extent : named.shape) {
      if (extent->operands.empty()) continue;
      extent =
          ref(make_var(tensor->name + "_extent", DType::i32, {0, Interval{}.max}, make_var_for("", extent)->multiple));
    }
    const Buffer original = std::exchange(tensor, std::make_shared<const BufferNode>(std::move(named)));
    for (Kernel& kernel : program.kernels) kernel.body = redirect(kernel.body, original, tensor);
  };
  for (Parameter& parameter : program.parameters) name_extents(parameter.tensor);
  std::ranges::for_each(program.workspaces, name_extents);
  return program;
}

/// With one buffer for each view, no pass needs to think about aliasing.
Block with_one_buffer_for_each_view(Block body, const std::vector<Buffer>& arguments, const Variant& variant) {
  for (int index = 0; index < count_of(arguments); ++index) {
    if (arguments[index] && variant.at(index).same_as >= 0)
      body = redirect(body, arguments[index], arguments[variant.at(index).same_as]);
  }
  return body;
}

/// A kernel lets the next one start only once all before itself have ended. So from a function's second kernel on, only
/// the one just before may still be running.
BufferSet settled_buffers(const Kernel& kernel, const Program& program, const Variant& variant) {
  BufferSet settled;
  for (const Parameter& parameter : program.parameters) {
    if (parameter.constant) settled.insert(parameter.tensor);
  }
  if (&kernel == &program.kernels.front()) return settled;
  const std::vector<Buffer> arguments = arguments_of(program);
  const BufferSet written = effects_of(with_one_buffer_for_each_view((&kernel - 1)->body, arguments, variant)).writes;
  if (std::ranges::any_of(program.addressed, [&](const Buffer& memory) { return written.contains(memory); }))
    return settled;
  for (const Buffer& argument : arguments) {
    if (argument && !written.contains(argument)) settled.insert(argument);
  }
  return settled;
}

passes::Schedule unscheduled(const Kernel& kernel, const Program& program, const Variant& variant,
                             const Target& target) {
  passes::Schedule schedule{
      .target = target,
      .block_index = make_index("block", most_blocks(kernel)),
      .block_count = make_var("block_count", DType::i32, {1, most_blocks(kernel)}),
      .kernel = kernel,
  };
  schedule.kernel.body = fuse_multiply_adds(kernel.body);
  if (target.has_clusters()) {
    schedule.precedes_early_start = &kernel != &program.kernels.back() && (&kernel + 1)->early_start;
  } else {
    schedule.kernel.early_start = false;
  }
  if (!target.has(Feature::tma)) schedule.kernel.teams = 1;
  for (const Buffer& memory : program.addressed)
    schedule.views[memory] = {.alignment = static_cast<std::uint8_t>(memory->fixed_alignment), .wide = true};
  const std::vector<Buffer> arguments = arguments_of(program);
  for (int index = 0; index < count_of(arguments); ++index) {
    if (arguments[index]) schedule.views[arguments[index]] = variant.at(index);
  }
  schedule.kernel.body = with_one_buffer_for_each_view(schedule.kernel.body, arguments, variant);
  if (schedule.kernel.early_start) schedule.settled = settled_buffers(kernel, program, variant);
  return schedule;
}

}  // namespace

thread::Module lower_program(const Program& traced, const Variant& variant, const Target& target) {
  return lower_with_schedules(traced, variant, target).module;
}

Lowering lower_with_schedules(const Program& traced, const Variant& variant, const Target& target,
                              const passes::AfterPass& observer) {
  const Program program = with_named_extents(traced);
  Lowering lowering{.module = {.name = program.name, .target = target}};
  thread::Module& module = lowering.module;
  for (int index = 0; index < count_of(program.parameters); ++index) {
    if (program.parameters[index].constant) module.constant_arguments.push_back(index);
  }
  for (const Kernel& kernel : program.kernels) {
    const auto& roles =
        lowering.roles.emplace_back(passes::run_passes(unscheduled(kernel, program, variant, target), observer));
    module.kernels.push_back(thread::expose_constants(lower_kernel(roles, program)));
    module.kernels.back().plan.symbol = symbol_for(program.name, count_of(module.kernels) - 1);
    for (const passes::Schedule& role : roles) {
      module.remarks.insert(module.remarks.end(), role.remarks.begin(), role.remarks.end());
    }
  }
  return lowering;
}

}  // namespace tilejit::lower
