#include "target/instructions.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tilejit {
namespace {

constexpr MmaForm mma_rows[] = {
    {&wgmma_instruction, {DType::f16, DType::f16}, DType::f32, 16, true},
    {&wgmma_instruction, {DType::bf16, DType::bf16}, DType::f32, 16, true},
    {&wgmma_instruction, {DType::f32, DType::f32}, DType::f32, 8, false},
    {&wgmma_instruction, {DType::e4m3, DType::e5m2}, DType::f32, 32, false},
    {&wgmma_instruction, {DType::i8, DType::u8}, DType::i32, 32, false, 16},
    {&mma_sync_instruction, {DType::f16, DType::f16}, DType::f32, 16, true},
    {&mma_sync_instruction, {DType::bf16, DType::bf16}, DType::f32, 16, true},
    {&mma_sync_instruction, {DType::f32, DType::f32}, DType::f32, 8, false},
    {&mma_sync_instruction, {DType::e4m3, DType::e5m2}, DType::f32, 32, true, 8, DType::f16},
    {&mma_sync_instruction, {DType::i8, DType::u8}, DType::i32, 32, false},
};

constexpr DType two_byte_types[] = {DType::f16, DType::bf16, DType::i16, DType::u16};
constexpr DType added_types[] = {DType::f32, DType::f16, DType::bf16};
constexpr DType paired_types[] = {DType::f16};

// The two TMA loads are one machine instruction, but on sm_120 ptxas wraps the second in a call to the driver.
constexpr CopyForm copy_rows[] = {
    // clang-format off
    {CopyKind::tma_load, "TMA", CopyRoute::global_to_shared, {Feature::tma, Feature::tma_cta}, {}, 0,
     "cp.async.bulk.tensor.{}d.shared::cta.global.mbarrier::complete_tx::bytes"},
    {CopyKind::tma_load, "TMA", CopyRoute::global_to_shared, {Feature::tma}, {}, 0,
     "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes"},
    {CopyKind::cp_async, "cp.async", CopyRoute::global_to_shared, {}, {}, 16,
     "cp.async.{}.shared.global"},
    {CopyKind::stmatrix, "stmatrix", CopyRoute::registers_to_shared, {Feature::stmatrix}, two_byte_types, 16,
     "stmatrix.sync.aligned.m8n8.{}.shared.b16"},
    {CopyKind::tma_store, "TMA", CopyRoute::tile_to_global, {Feature::tma}, {}, 0,
     "cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group"},
    {CopyKind::bulk_reduce, "a TMA reduce", CopyRoute::tile_added_to_global, {Feature::tma}, added_types, 0,
     "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add.bulk_group"},
    {CopyKind::vector_atomics, "vector atomics", CopyRoute::tile_added_to_global, {Feature::vector_atomics},
     added_types, 16, "red.global.add.{}"},
    {CopyKind::vector_atomics, "vector atomics", CopyRoute::tile_added_to_global, {},
     paired_types, 4, "red.global.add.{}"},
    // clang-format on
};

}  // namespace

bool MmaForm::multiplies(DType a, DType b) const {
  return std::ranges::count(factors, a) > 0 && std::ranges::count(factors, b) > 0;
}

std::string MmaForm::shape_name(int n) const { return fmt::format("m{}n{}k{}", instruction->m, n, k); }

std::span<const MmaForm> mma_forms() { return mma_rows; }

const MmaForm& mma_form(const MmaInstruction& instruction, DType a, DType b) {
  const auto* const found = std::ranges::find_if(mma_rows, [&](const MmaForm& form) {
    return form.instruction->name == instruction.name && form.multiplies(a, b) && !form.widened_to;
  });
  ensure(found != std::end(mma_rows), "a tensor-core instruction has no form for its operands");
  return *found;
}

bool CopyForm::takes(DType dtype) const { return dtypes.empty() || std::ranges::count(dtypes, dtype) > 0; }

std::span<const CopyForm> copy_forms() { return copy_rows; }

const CopyForm* copy_form(CopyKind kind, Features features) {
  const auto* const found = std::ranges::find_if(
      copy_rows, [&](const CopyForm& form) { return form.kind == kind && features.contains(form.needs); });
  return found == std::end(copy_rows) ? nullptr : found;
}

int widest_atomic_add(DType dtype, Features features) {
  const CopyForm* const form = copy_form(CopyKind::vector_atomics, features);
  return form && form->takes(dtype) ? form->most_bytes : size_of(dtype);
}

}  // namespace tilejit
