// Reading `Parallel` loops as movements of boxes.
#pragma once
#include <optional>

#include "compiler/analysis/schedule.hpp"
#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

using Guards = std::vector<ir::Expr>;

/// One store or atomic add of a loop.
struct Assignment {
  Guards guards;
  ir::ElementAccess target;
  ir::Expr value;
  bool adds = false;
  Location where;
};

/// Returns whether the block holds nothing else.
bool collect_assignments(const ir::Block& block, const Guards& guards, std::vector<Assignment>& found);

/// A load that is converted as `copy` would, and that gives way to 0 unless the guards hold.
struct PaddedLoad {
  ir::Expr load;
  Guards guards;
};
std::optional<PaddedLoad> as_padded_load(ir::Expr value);

/// Whether the guard only repeats the bounds of the tensor that the load reads.
bool repeats_bounds(const ir::Expr& guard, const ir::Buffer& tensor, const std::vector<ir::Expr>& indices);

/// Splits each index that the body divides by a constant, as a loop over a flattened tile does.
ir::Parallel unflattened(ir::Parallel loop);

/// The box of a buffer that a loop goes through, once.
class Sweep {
 public:
  static std::optional<Sweep> of(const ir::ElementAccess& access, const ir::Parallel& loop);

  /// The loop's indices, as the box's dimensions take them.
  std::vector<ir::Var> order() const;

  /// Returns whether the guards do no more than end the box early.
  bool limit(const Guards& guards);

  ir::Region region;

 private:
  Sweep(const ir::Buffer& buffer, const ir::Parallel& loop) : region{buffer, {}}, loop_(&loop) {}

  bool varies(const ir::Expr& expr) const;
  /// One of the loop's indices, or none, and what is added to it. The second is null for any other form.
  std::pair<ir::Var, ir::Expr> split(const ir::Expr& index) const;
  bool end_at(const ir::Expr& guard);

  const ir::Parallel* loop_;
  std::vector<ir::Var> vars_;  ///< For each dimension of the buffer; null where the index is fixed.
};

/// The loop as a gather in runs of `bytes`: it fills a box of a shared tile from a tensor, whatever the positions.
std::optional<ir::AsyncCopy> as_gather(const ir::Parallel& original, int bytes);

/// The side of the squares in which threads turn a matrix on its way between two buffers in memory, so that both get
/// wide accesses. 0 if they wouldn't.
int transposed_side(const std::array<ir::Buffer, 2>& buffers, const std::vector<int>& shape, const Schedule& schedule);

/// Whether the statement is a loop that is a gather in runs of some width.
bool gathers_tile(const ir::Stmt& stmt);

}  // namespace tilejit::passes
