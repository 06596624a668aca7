// The statements that only passes create: tile operations with their instruction chosen, and synchronisation.
#pragma once
#include <memory>
#include <vector>

#include "compiler/ir/tile_operations.hpp"
#include "compiler/layout/warp_grid.hpp"

namespace tilejit::ir {

/// A product on tensor cores. c, and a if it is a fragment, are whole and laid out for `warps`; b is shared.
/// If `warps` is transposed, so is the product of a and b on its way into c.
struct TensorGemm {
  Gemm gemm;
  layout::WarpGrid warps;
  int wgmma_width = 0;  ///< N of each wgmma, which runs until a `GemmWait` retires it. 0: mma.sync.

  static void operands(auto& self, const auto& visit) { Gemm::operands(self.gemm, visit); }
};

/// Waits until at most `pending` products are in flight. `retired` are the buffers that this frees.
struct GemmWait {
  int pending = 0;
  std::vector<Buffer> retired;

  static void operands(auto& self, const auto& visit) {
    for (auto& buffer : self.retired) visit(buffer, Use::read);
  }
};

/// Folds `dim` of a fragment into one whose layout is the projection of the source's.
struct FragmentReduce {
  Op op;
  Buffer source;
  Buffer target;
  int dim = 0;
  bool absolute = false;
  Buffer scratch;  ///< Set where shuffles can't reach all the partial results; a barrier then stands inside.
  bool within_thread = false;  ///< Leaves each thread its own part, for a running sum that `SplitSum` has split.

  static void operands(auto& self, const auto& visit) {
    visit(self.source, Use::read);
    visit(self.target, Use::write);
    visit(self.scratch, Use::write);
  }
};

/// Folds each element of a fragment over the blocks of the cluster, in place and in the blocks' order.
struct ClusterReduce {
  static constexpr int halves = 2;  ///< Rounds use the inbox's halves in turn.
  Op op;
  Buffer values;
  Buffer inbox;     ///< [halves x elements x blocks], flat. Other blocks write it at any time.
  Buffer barriers;  ///< u64 [halves].
  Buffer round;     ///< A local that starts at 0.

  static void operands(auto& self, const auto& visit) {
    visit(self.values, Use::update);
    visit(self.inbox, Use::write);
    visit(self.barriers, Use::read);
    visit(self.round, Use::write);
  }
};

/// Splits a running sum into one part for each thread that holds a piece of `source` along `dim`, or joins the parts.
struct SplitSum {
  Buffer total;
  Buffer source;  ///< Only its layout matters.
  int dim = 0;
  bool join = false;

  static void operands(auto& self, const auto& visit) { visit(self.total, Use::update); }
};

/// Global to shared with cp.async, `width` elements at a time.
struct AsyncCopy {
  Copy copy;
  int width = 1;
  bool is_prefetched = false;  ///< Its pipeline orders it, so barrier insertion leaves it alone.
  /// Set in a gather, whose source is one run: for each of the target's dimensions, the variable on which its place
  /// depends. The last one counts runs.
  std::vector<Var> position;
  Channel channel;  ///< If set, a slot of it is full only once the copy has landed.
  Expr slot;

  bool is_gather() const { return !position.empty(); }

  static void operands(auto& self, const auto& visit) {
    for (auto& var : self.position) visit(var);
    Copy::regions(self.copy, visit);
    visit(self.slot);
    visit(self.copy.read_once);
  }
};

struct AsyncCopyCommit {
  static void operands(auto& /*self*/, const auto& /*visit*/) {}
};

/// Waits until at most `pending` committed groups are in flight, or for every copy if that is negative.
struct AsyncCopyWait {
  int pending = -1;

  static void operands(auto& /*self*/, const auto& /*visit*/) {}
};

/// Counts as a write of the whole tile, so that its space is free before it is filled in parts or by copies that run
/// ahead.
struct Claim {
  Buffer tile;
  bool discards = false;  ///< Nothing that the tile held before is read again.

  static void operands(auto& self, const auto& visit) { visit(self.tile, Use::write); }
};

/// An accumulator-shaped fragment to a 16-bit shared tile, with stmatrix.
struct MatrixStore {
  Copy copy;

  static void operands(auto& self, const auto& visit) { Copy::regions(self.copy, visit); }
};

/// A tile to a global, with TMA. A fragment passes through `scratch`, of which each warp has its own panels.
struct BulkStore {
  Copy copy;
  Buffer scratch;
  bool repeats = false;               ///< A later iteration may write the same elements, so this one must land first.
  bool follows_plain_stores = false;  ///< An earlier iteration may have written them without TMA.
  bool lingers = false;  ///< `scratch` is its alone, so the last panels may drain while the block moves on.
  /// A warp has only 16 neighbours in a row of a transposed accumulator. So `scratch` holds strips of whole rows, which
  /// the warps fill together, and barriers stand inside.
  bool in_strips = false;
  /// Where TMA can't store it, the threads empty `scratch` themselves, along its rows.
  bool by_threads = false;

  static void operands(auto& self, const auto& visit) {
    Copy::regions(self.copy, visit);
    visit(self.scratch, Use::write);
  }
};

/// Global to shared with TMA, by the group's first thread. The bytes count towards a slot of `channel`.
struct BulkLoad {
  Copy copy;
  Channel channel;
  Expr slot;

  static void operands(auto& self, const auto& visit) {
    Copy::regions(self.copy, visit);
    visit(self.copy.read_once);
    visit(self.slot);
  }
};

/// A team passes over a slot that is another's.
struct ChannelSkip {
  Channel channel;

  static void operands(auto& /*self*/, const auto& /*visit*/) {}
};

/// Joins the threads of the enclosing role.
struct Barrier {
  bool proxy_fence = false;   ///< First makes each thread's shared writes visible to wgmma and TMA.
  Buffer guards;              ///< What the next statement would race on without it, if barrier insertion put it there.
  int roles_threads = 0;      ///< If set, it joins this many threads of several roles, and publishes all their work.
  std::vector<Buffer> frees;  ///< The tiles of a cp.async pipeline, whose oldest slots are filled again after it.

  static void operands(auto& /*self*/, const auto& /*visit*/) {}
};

}  // namespace tilejit::ir
