#include "compiler/select/gemm_choice.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "compiler/schedule/register_budget.hpp"

namespace tilejit::passes {
namespace {

using layout::WarpGrid;

bool has_warpgroups(const WarpGrid& warps, const Schedule& schedule) {
  return schedule.target.has(Feature::wgmma) && warps.rows % 4 == 0 &&
         schedule.crew.first_thread % layout::warpgroup_size == 0;
}

bool have_tensor_cores(DType a, DType b, bool tf32) {
  if (size_of(a) == 1 && size_of(b) == 1) return a != DType::boolean && b != DType::boolean;
  return a == b && (a == DType::f16 || a == DType::bf16 || (a == DType::f32 && tf32));
}

enum class Instruction : std::uint8_t { multiply_add, mma, wgmma };

Instruction instruction_for(const ir::Gemm& gemm, const Schedule& schedule) {
  if (tensor_core_obstacle(gemm)) return Instruction::multiply_add;
  const bool has_wgmma = choose_wgmma_width(gemm, choose_warp_grid(gemm, schedule, false), 0, schedule) > 0;
  return has_wgmma ? Instruction::wgmma : Instruction::mma;
}

}  // namespace

GemmShape shape_of(const ir::Gemm& gemm) {
  const std::vector<int> a = ir::shape_of(gemm.a);
  return {a[gemm.transpose_a ? 1 : 0], ir::shape_of(gemm.b)[gemm.transpose_b ? 0 : 1], a[gemm.transpose_a ? 0 : 1]};
}

ir::Gemm transposed(ir::Gemm gemm) {
  std::swap(gemm.a, gemm.b);
  gemm.transpose_a = !std::exchange(gemm.transpose_b, !gemm.transpose_a);
  return gemm;
}

bool gains_by_transposing(const ir::Gemm& gemm, const Schedule& schedule) {
  return instruction_for(transposed(gemm), schedule) > instruction_for(gemm, schedule);
}

Obstacle tensor_core_obstacle(const ir::Gemm& gemm) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType sum = arithmetic_type(gemm.c.buffer->dtype);
  if (!have_tensor_cores(a, b, gemm.tf32) || sum != (is_float(a) ? DType::f32 : DType::i32)) {
    return {fmt::format("tensor cores don't multiply {} by {} into {}{}", a, b, sum,
                        a == DType::f32 && !gemm.tf32 ? " unless tf32 is asked for" : ""),
            "multiply f16, bf16, fp8, or f32 with the tf32 option, into f32; or 8-bit integers into i32"};
  }
  const auto [m, n, k] = shape_of(gemm);
  const int k_step = 32 / size_of(a);
  if (m % 16 != 0 || n % 8 != 0 || k % k_step != 0) {
    return {fmt::format("{}x{}x{} is no multiple of the tensor cores' 16x8x{}", m, n, k, k_step),
            fmt::format("pad the tiles to {}x{}x{}", round_up(m, 16), round_up(n, 8), round_up(k, k_step))};
  }
  return {};
}

WarpGrid choose_warp_grid(const ir::Gemm& gemm, const Schedule& schedule, bool by_rows) {
  const GemmShape shape = shape_of(gemm);
  const auto merit = [&](const WarpGrid& warps) {
    const bool wgmma = has_warpgroups(warps, schedule);
    // mma.sync loads both operands into registers, least of them for a square share; wgmma wants a wide one.
    int preference = wgmma || by_rows ? warps.rows : -(shape.m / warps.rows + shape.n / warps.columns);
    if (gemm.policy == ir::WarpPolicy::rows) preference = warps.rows;
    if (gemm.policy == ir::WarpPolicy::columns) preference = warps.columns;
    return std::tuple(wgmma, -warps.replicas, preference);
  };
  return std::ranges::max(layout::warp_grids(shape.m, shape.n, schedule.kernel.threads / layout::warp_size), {}, merit);
}

int choose_wgmma_width(const ir::Gemm& gemm, const WarpGrid& warps, int b_panel, const Schedule& schedule) {
  if (!has_warpgroups(warps, schedule)) return 0;
  constexpr int other_registers = 32;
  const int n = shape_of(gemm).n;
  const int share = n / warps.columns;
  constexpr int max_registers = 256;  // beyond them the accumulator is in memory, where wgmma can't leave it
  const int sums = shape_of(gemm).m / (16 * warps.rows) * share / 2;
  if (sums > max_registers) return 0;
  // ptxas fits each instruction into the registers that a thread starts with, whatever setmaxnreg adds.
  const RegisterBudget budget = register_budget(schedule.crew.threads);
  int widest = std::min({share, 256, 2 * (budget.entry - other_registers)});
  // Partial sums need registers beside the accumulator's.
  if (gemm.promotes) widest = std::min(widest, std::max(32, 2 * (budget.consumer - other_registers - sums)));
  for (int width = widest / 8 * 8; width > 0; width -= 8) {
    const bool exists = is_float(gemm.a.buffer->dtype) || width <= 24 || width % 16 == 0;
    const bool starts_on_panels = b_panel == 0 || width == n || width % b_panel == 0;
    if (share % width == 0 && exists && starts_on_panels) return width;
  }
  return 0;
}

}  // namespace tilejit::passes
