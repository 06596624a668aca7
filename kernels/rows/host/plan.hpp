// How rows are shared among blocks, threads and registers, and the rules that choose it.
#pragma once
#include <string_view>
#include <tilejit/kernels/rows.hpp>
#include <vector>

#include "host/out_scaling.hpp"

namespace tilejit::kernels {

inline constexpr int longest_row = 1 << 30;

struct RowProblem {
  std::string_view operation;
  DType dtype;
  int length;  ///< Or `any_extent`.
  GpuTraits gpu;
  OutScaling out_scaling = OutScaling::none;

  /// LayerNorm has three sums to exchange and two vectors to read, and gains from spreading them over more elements.
  bool is_heavy() const { return operation == "layer_norm"; }
  /// Whether long dense rows that start anywhere get whole vectors, by starting early.
  bool widens_odd_rows() const {
    const int bytes = size_of(dtype);
    // With its two vectors, LayerNorm loses the most by moving 16-bit elements one at a time.
    const int fewest_bytes = is_heavy() && bytes == 2 && length % 2 != 0 ? 4 << 10 : 32 << 10;
    return !operation.ends_with("backward") && out_scaling == OutScaling::none && length > fewest_bytes / bytes &&
           length % (16 / bytes) != 0;
  }
};

/// Checked, and with no choice left open. A row is cut into `iterations x cluster` pieces of `width()` columns. A block
/// holds one piece of each of its `rows` rows, and a thread `steps` vectors of one of them.
struct RowPlan {
  DType dtype;
  int length;
  int vector;
  int threads;
  int rows;
  int cluster;
  int steps = 0;
  int iterations = 0;  ///< With more than one the cluster can't hold a row, and reads it twice.
  bool in_shared = false;
  /// The pieces start before the row, on a multiple of this many elements of a dense matrix.
  int boundary = 1;
  bool any_length = false;  ///< The length is known only at launch. `length` and `iterations` then show only that rows
                            ///< are read twice, and overhang.
  DType weight_dtype = dtype;  ///< Of a norm's weight and bias, and of their gradients.
  int row_dims = 1;            ///< How many of x's dimensions are its rows.

  int width() const { return steps * threads * vector; }
  int pieces() const { return iterations * cluster; }
  /// Only whole words go to shared memory without passing through registers.
  bool copies_ahead() const { return vector * size_of(dtype) >= 4; }
  /// Whether vectors are aligned only by starting early, and so straddle the ends of a row.
  bool is_widened() const { return boundary > 1 && length % vector != 0; }
  /// Whether the pieces run past the end of the row.
  bool overhangs() const { return pieces() * width() > length; }
};

struct BackwardPlan {
  RowPlan row;
  int stages;
  int groups;  ///< The most sets of blocks that share out the rows. Each has its own partial gradients.
};

/// The most neighbours that one access can take from every row of a dense matrix.
int dense_vector(DType dtype, std::int64_t length);

RowPlan plan_forward(const RowProblem& problem, const RowTuning& tuned);
BackwardPlan plan_backward(const RowProblem& problem, const NormBackwardTuning& tuned);

/// The rule's choice, as a tuning of zeros, and then its neighbours that are worth timing. All have this `vector`.
std::vector<RowTuning> forward_candidates(const RowProblem& problem, int vector);
std::vector<NormBackwardTuning> backward_candidates(const RowProblem& problem, int vector);

}  // namespace tilejit::kernels
