// What the engine needs besides the ready operations.
#pragma once
#include <array>
#include <tilejit/kernels/moe.hpp>

namespace engine {

inline constexpr int page_size = 16;

/// The most steps that run before the host looks at their tokens.
inline constexpr int longest_burst = 8;

/// A slot's row of an i32 matrix, which the GPU advances from step to step.
struct Progress {
  int cached = 0;                           ///< The tokens that are in the KV cache.
  int known = 0;                            ///< Those of the prompt, and those sampled since.
  int limit = 0;                            ///< The slot is idle once it knows so many.
  std::array<int, longest_burst> recent{};  ///< The token at each position modulo their number.

  static constexpr int cached_column = 0, known_column = 1, limit_column = 2, recent_column = 3;
  static constexpr int columns = recent_column + longest_burst;
};

struct OwnKernels {
  /// (from, to). Takes two matrices.
  tilejit::Jit convert;
  /// (dtype, hidden). Looks up a step's tokens, and gives each its embedding, its position and its place in the cache.
  tilejit::Jit begin_step;
  /// (dtype, columns). Picks each sequence's last row.
  tilejit::Jit last_rows;
  /// (). Appends the sampled tokens, and stops the sequences that have ended.
  tilejit::Jit end_step;
  /// With gpt-oss's clamped SwiGLU.
  tilejit::kernels::Moe experts;
};

/// Registers them on first use.
const OwnKernels& own_kernels();

}  // namespace engine
