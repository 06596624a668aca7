// One row for each form of matrix product and of copy, fastest first. Selection takes the first that fits, and the
// printer takes its PTX. The simulator's models don't read them, and so can check them.
#pragma once
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.hpp"
#include "target/features.hpp"

namespace tilejit {

/// What the forms of one tensor-core instruction have in common.
struct MmaInstruction {
  std::string_view name;
  std::string_view opcode;
  Features needs;
  int m;
  int most_n;     ///< N is a multiple of 8.
  bool is_async;  ///< A warpgroup issues it, and it reads B, and perhaps A, from shared memory while it runs.
};

inline constexpr MmaInstruction wgmma_instruction{"wgmma", "wgmma.mma_async.sync.aligned", {Feature::wgmma}, 64, 256,
                                                  true};
inline constexpr MmaInstruction mma_sync_instruction{"mma.sync", "mma.sync.aligned", {}, 16, 8, false};

struct MmaForm {
  const MmaInstruction* instruction;
  DType factors[2];  ///< Each operand may have either. f32 is read as tf32.
  DType sum;
  int k;
  bool transposes;                  ///< Whether operands in shared memory may run along M or N.
  int wide_n_step = 8;              ///< What an N above 24 is a multiple of.
  std::optional<DType> widened_to;  ///< The operands are converted first, for the form of that dtype.

  bool multiplies(DType a, DType b) const;
  bool has_n(int n) const { return n <= instruction->most_n && n % (n > 24 ? wide_n_step : 8) == 0; }

  /// "m16n8k16".
  std::string shape_name(int n) const;
};

std::span<const MmaForm> mma_forms();

/// The form that multiplies these as they are.
const MmaForm& mma_form(const MmaInstruction& instruction, DType a, DType b);

/// How tensor cores spell an operand's type: "bf16", "tf32".
constexpr std::string_view factor_type(DType dtype) { return dtype == DType::f32 ? "tf32" : ptx_type(dtype); }

enum class CopyKind : std::uint8_t { tma_load, cp_async, stmatrix, tma_store, bulk_reduce, vector_atomics };

enum class CopyRoute : std::uint8_t { global_to_shared, registers_to_shared, tile_to_global, tile_added_to_global };

struct CopyForm {
  CopyKind kind;
  std::string_view name;
  CopyRoute route;
  Features needs;
  std::span<const DType> dtypes;  ///< Of the target. Empty for any.
  int most_bytes;                 ///< That one thread gives an address for; 0 where one thread moves a box.
  std::string_view opcode;        ///< `{}` stands for what varies within the form.

  bool takes(DType dtype) const;
};

std::span<const CopyForm> copy_forms();

/// The first form of a kind that these features allow, or null.
const CopyForm* copy_form(CopyKind kind, Features features);

/// The most bytes of a tensor that one thread can add to with one instruction.
int widest_atomic_add(DType dtype, Features features);

}  // namespace tilejit
