#include "compiler/analysis/gemm_choice.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "compiler/analysis/register_budget.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::passes {
namespace {

using layout::WarpGrid;

bool takes_types(const MmaForm& form, const ir::Gemm& gemm) {
  const DType a = gemm.a.buffer->dtype;
  return form.multiplies(a, gemm.b.buffer->dtype) && form.sum == arithmetic_type(gemm.c.buffer->dtype) &&
         (a != DType::f32 || gemm.tf32);
}

bool starts_on_warpgroup(const Schedule& schedule) { return schedule.group.first_thread % layout::warpgroup_size == 0; }

/// The warps of a warpgroup share their matrix of b.
bool has_small_matrices(const ir::Gemm& gemm) {
  return gemm.batch > 1 && shape_of(gemm).m / gemm.batch % wgmma_instruction.m != 0;
}

bool has_warpgroups(const ir::Gemm& gemm, const WarpGrid& warps, const Schedule& schedule) {
  return schedule.target.has(Feature::wgmma) && warps.rows % 4 == 0 && starts_on_warpgroup(schedule) &&
         !has_small_matrices(gemm);
}

/// N of the widest wgmma of this form that serves, or 0.
int widest_wgmma(const MmaForm& form, const ir::Gemm& gemm, const WarpGrid& warps, int b_panel,
                 const Schedule& schedule) {
  if (!has_warpgroups(gemm, warps, schedule)) return 0;
  const int n = shape_of(gemm).n;
  const int share = n / warps.columns;
  constexpr int max_registers = 256;  // beyond them the accumulator is in memory, where wgmma can't leave it
  const int sums = shape_of(gemm).m / (16 * warps.rows) * share / 2;
  if (sums > max_registers) return 0;
  // ptxas fits each instruction into the registers that a thread starts with, whatever setmaxnreg adds.
  const RegisterBudget budget = register_budget(schedule.block.consumer_threads);
  int widest = std::min(share, 2 * (budget.entry - scalar_registers));
  // Partial sums need registers beside the accumulator's.
  if (gemm.promotes) widest = std::min(widest, std::max(32, 2 * (budget.consumer - scalar_registers - sums)));
  for (int width = widest / 8 * 8; width > 0; width -= 8) {
    const bool starts_on_panels = b_panel == 0 || width == n || width % b_panel == 0;
    if (share % width == 0 && form.has_n(width) && starts_on_panels) return width;
  }
  return 0;
}

Obstacle wgmma_obstacle(const ir::Gemm& gemm, const Schedule& schedule) {
  if (has_small_matrices(gemm)) {
    constexpr int widest_without_loss = 32;
    if (shape_of(gemm).n <= widest_without_loss && size_of(gemm.a.buffer->dtype) > 1) return {};
    return {"wgmma needs each matrix of the batch to have a multiple of 64 rows", "give each a multiple of 64 rows"};
  }
  if (!starts_on_warpgroup(schedule)) {
    return {"wgmma needs the roles before this one to have a multiple of 128 threads",
            "put this role first, or round the earlier roles' threads up"};
  }
  return {fmt::format("wgmma needs each warpgroup of 128 threads to take 64 rows and whole panels of b, within its "
                      "registers, and this is {}x{} over {} threads",
                      shape_of(gemm).m, shape_of(gemm).n, schedule.kernel.threads),
          "use a multiple of 64 rows and of 128 threads, at most 256 sums for each thread, and no annotation on them"};
}

/// The place in the table of the form that the gemm would get; past its end for plain multiply-adds.
std::ptrdiff_t rank_of_form(const ir::Gemm& gemm, const Schedule& schedule) {
  if (tensor_core_obstacle(gemm)) return std::ssize(mma_forms());
  return choose_mma(gemm, choose_warp_grid(gemm, schedule, false), 0, schedule).form - mma_forms().data();
}

}  // namespace

GemmShape shape_of(const ir::Gemm& gemm) {
  const std::vector<int> a = ir::shape_of(gemm.a);
  return {a[gemm.transpose_a ? 1 : 0], ir::shape_of(gemm.b)[gemm.transpose_b ? 0 : 1], a[gemm.transpose_a ? 0 : 1]};
}

ir::Expr k_of_b(const ir::Gemm& gemm, const ir::Expr& row, const ir::Expr& k) {
  const GemmShape shape = shape_of(gemm);
  return gemm.batch == 1 ? k : ir::simplify(row / (shape.m / gemm.batch) * shape.k + k);
}

bool gains_by_transposing(const ir::Gemm& gemm, const Schedule& schedule) {
  return rank_of_form(transposed(gemm), schedule) < rank_of_form(gemm, schedule);
}

Obstacle tensor_core_obstacle(const ir::Gemm& gemm) {
  const DType a = gemm.a.buffer->dtype;
  const DType b = gemm.b.buffer->dtype;
  const DType sum = arithmetic_type(gemm.c.buffer->dtype);
  const MmaForm* smallest = nullptr;
  for (const MmaForm& form : mma_forms()) {
    if (takes_types(form, gemm)) smallest = &form;
  }
  if (!smallest) {
    return {fmt::format("tensor cores don't multiply {} by {} into {}{}", a, b, sum,
                        a == DType::f32 && !gemm.tf32 ? " unless tf32 is asked for" : ""),
            "multiply f16, bf16, fp8, or f32 with the tf32 option, into f32; or 8-bit integers into i32"};
  }
  const auto [rows, n, k] = shape_of(gemm);
  const int m = rows / gemm.batch;
  const int m_step = smallest->instruction->m, n_step = smallest->instruction->most_n, k_step = smallest->k;
  if (m % m_step != 0 || n % n_step != 0 || k % k_step != 0) {
    return {fmt::format("{}x{}x{} is no multiple of the tensor cores' {}x{}x{}", m, n, k, m_step, n_step, k_step),
            fmt::format("pad the tiles to {}x{}x{}", round_up(m, m_step), round_up(n, n_step), round_up(k, k_step))};
  }
  return {};
}

WarpGrid choose_warp_grid(const ir::Gemm& gemm, const Schedule& schedule, bool by_rows) {
  const GemmShape shape = shape_of(gemm);
  const auto merit = [&](const WarpGrid& warps) {
    const bool wgmma = has_warpgroups(gemm, warps, schedule);
    // mma.sync loads both operands into registers, least of them for a square share; wgmma wants a wide one.
    int preference = wgmma || by_rows ? warps.rows : -(shape.m / warps.rows + shape.n / warps.columns);
    if (gemm.policy == ir::WarpPolicy::rows) preference = warps.rows;
    if (gemm.policy == ir::WarpPolicy::columns) preference = warps.columns;
    return std::tuple(wgmma, -warps.replicas, preference);
  };
  return std::ranges::max(layout::warp_grids(shape.m, shape.n, schedule.kernel.threads / layout::warp_size), {}, merit);
}

std::optional<WarpGrid> solo_warp_grid(const ir::Gemm& gemm, const WarpGrid& split, std::int64_t all_sums,
                                       const Schedule& schedule) {
  // A narrower wgmma waits for shared memory to deliver a; and one warpgroup is slow at the work on a wider result.
  constexpr int narrowest_at_full_rate = 64, widest = 128;
  const auto [m, n, k] = shape_of(gemm);
  if (gemm.policy != ir::WarpPolicy::automatic || !has_warpgroups(gemm, split, schedule) || m != wgmma_instruction.m ||
      split.columns == 1 || n / split.columns >= narrowest_at_full_rate || n > widest) {
    return std::nullopt;
  }
  const int scores = m * n / layout::warpgroup_size, weights = scores / 2;
  const std::int64_t others = (all_sums - std::int64_t{m} * n) / schedule.kernel.threads;
  if (scores + weights + others + scalar_registers > register_budget(schedule.block.consumer_threads).consumer)
    return std::nullopt;
  return WarpGrid{split.rows, 1, split.columns * split.replicas};
}

MmaChoice choose_mma(const ir::Gemm& gemm, const WarpGrid& warps, int b_panel, const Schedule& schedule) {
  Obstacle declined;
  for (const MmaForm& form : mma_forms()) {
    if (!takes_types(form, gemm) || !schedule.target.features.contains(form.instruction->needs)) continue;
    if (!form.instruction->is_async) return {&form, 0, declined};
    if (const int width = widest_wgmma(form, gemm, warps, b_panel, schedule); width > 0) return {&form, width};
    declined = wgmma_obstacle(gemm, schedule);
  }
  internal_error("no tensor-core instruction fits a gemm that has no obstacle");
}

}  // namespace tilejit::passes
