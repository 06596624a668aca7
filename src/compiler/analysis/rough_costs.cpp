#include "compiler/analysis/rough_costs.hpp"

#include "base/math.hpp"
#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int memory_access_cycles = 2;
constexpr int shuffle_cycles = 30;
constexpr int panel_cycles = 300;  // mostly the proxy fence, which waits for the panel's stores
constexpr int unknown_iterations = 8;
constexpr std::int64_t most_cycles = 1 << 20;

int special_function_cycles(const Schedule& schedule) {
  return layout::warpgroup_size / schedule.target.rates.special_functions;
}

/// Indices are mostly constants once a loop is unrolled, so they are free.
std::int64_t value_cycles(const Expr& value, const Schedule& schedule) {
  if (value->op == Op::load) return is_memory(value->buffer) ? memory_access_cycles : 0;
  const bool is_special =
      (value->op >= Op::exp && value->op <= Op::cos) || value->op == Op::divide || value->op == Op::call;
  std::int64_t cycles = value->operands.empty() ? 0 : is_special ? special_function_cycles(schedule) : 1;
  for (const Expr& operand : value->operands) cycles += value_cycles(operand, schedule);
  return cycles;
}

std::int64_t block_cycles(const Block& block, const Schedule& schedule) {
  std::int64_t cycles = 0;
  for (const Stmt& stmt : block) cycles += rough_cycles(stmt, schedule);
  return cycles;
}

std::int64_t statement_cycles(const Stmt& stmt, const Schedule& schedule) {
  if (const auto* let = stmt.as<Let>()) return value_cycles(let->value, schedule);
  if (const auto* store = stmt.as<Store>())
    return value_cycles(store->value, schedule) + (is_memory(store->buffer) ? memory_access_cycles : 0);
  if (const auto* atomic = stmt.as<Atomic>())
    return value_cycles(atomic->value, schedule) + special_function_cycles(schedule);
  if (const auto* loop = stmt.as<Parallel>())
    return layout::slot_count(loop->layout.value().registers) * block_cycles(loop->body, schedule);
  if (const auto* branch = stmt.as<If>())
    return (block_cycles(branch->then_body, schedule) + block_cycles(branch->else_body, schedule)) / 2;
  if (const auto* loop = stmt.as<For>()) {
    const auto start = as_integer(loop->start), stop = as_integer(loop->stop);
    return (start && stop ? *stop - *start : unknown_iterations) * block_cycles(loop->body, schedule);
  }
  if (const auto* product = stmt.as<TensorGemm>()) {
    const auto [m, n, k] = shape_of(product->gemm);
    const int warpgroups = ceil_div(schedule.kernel.threads / product->warps.replicas, layout::warpgroup_size);
    return std::int64_t{m} * n * k * size_of(product->gemm.a.buffer->dtype) / warpgroups /
           schedule.target.rates.tensor_flops;
  }
  if (const auto* store = stmt.as<BulkStore>(); store && store->scratch) {
    const Buffer& source = store->copy.source.buffer;
    const int panel_elements = 16 * schedule.shared_layouts.at(store->scratch).shape.back() / layout::warp_size;
    return std::int64_t{panel_cycles} *
           ceil_div(layout::slot_count(schedule.fragment_layouts.at(source).registers), panel_elements);
  }
  const auto* reduce = stmt.as<FragmentReduce>();
  std::int64_t cycles = stmt.as<ClusterReduce>() || (reduce && !reduce->within_thread) ? 2 * shuffle_cycles : 0;
  for (const Buffer& buffer : effects_of(stmt).reads) cycles += registers_for(buffer, schedule);
  return cycles;
}

}  // namespace

int rough_cycles(const Stmt& stmt, const Schedule& schedule) {
  return static_cast<int>(std::clamp<std::int64_t>(statement_cycles(stmt, schedule), 0, most_cycles));
}

int registers_for(const Buffer& buffer, const Schedule& schedule) {
  if (buffer->space != Space::fragment) return 0;
  return ceil_div(layout::slot_count(schedule.fragment_layouts.at(buffer).registers) * size_of(buffer->dtype), 4);
}

int fragment_budget(const Schedule& schedule) {
  constexpr int percent = 85;  // with 208 of 240, ptxas may already serialize the wgmmas
  return register_budget(schedule.block.consumer_threads).consumer * percent / 100;
}

}  // namespace tilejit::passes
