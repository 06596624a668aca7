// What statements read and write.
#pragma once
#include <algorithm>
#include <functional>
#include <vector>

#include "compiler/ir/program.hpp"

namespace tilejit::ir {

inline bool is_memory(const Buffer& buffer) { return buffer->space == Space::global || buffer->space == Space::shared; }

/// Whether a scalar statement outside `Parallel` is left to thread 0. Every thread runs the others.
bool runs_in_one_thread(const Stmt& stmt);

/// Keeps the order of insertion, so that nothing generated depends on addresses.
class BufferSet {
 public:
  void insert(const Buffer& buffer) {
    if (!contains(buffer)) buffers_.push_back(buffer);
  }
  bool contains(const Buffer& buffer) const { return std::ranges::find(buffers_, buffer) != buffers_.end(); }
  bool empty() const { return buffers_.empty(); }
  auto begin() const { return buffers_.begin(); }
  auto end() const { return buffers_.end(); }

 private:
  std::vector<Buffer> buffers_;
};

struct Effects {
  BufferSet reads;
  BufferSet writes;
  BufferSet touched;  ///< Both.
};

/// Nested statements count too.
Effects effects_of(const Block& block);
Effects effects_of(const Stmt& stmt);
void add_effects(const Stmt& stmt, Effects& effects);
/// Without its nested statements: of a loop, just its bounds.
Effects own_effects_of(const Stmt& stmt);

/// All the ways in which the block's atomics hand work to or from other blocks.
Ordering hand_overs_in(const Block& block);

/// Whether the statement, or one in it, waits for or signals another role, which then counts on the order of the work
/// around it.
bool meets_other_roles(const Stmt& stmt);

/// Whether the statement, or one in it, tells another role that all of this role's earlier work is done.
bool publishes_all(const Stmt& stmt);

/// Whether anything but wgmma accesses the tile.
bool has_generic_access(const Block& block, const Buffer& tile);

/// Whether the statement is known to replace every element of a tile without reading any.
bool overwrites(const Stmt& stmt, const Buffer& tile);

/// A load, a store or an atomic.
struct ElementAccess {
  Buffer buffer;
  std::vector<Expr> indices;
  bool write = false;
  const Atomic* atomic = nullptr;
};

/// In program order, nested statements included.
std::vector<ElementAccess> element_accesses(const Block& block);

/// For each dimension of the buffer, the loop dimension that indexes it, or -1 where its extent is 1. Nothing unless
/// every index is a distinct loop variable with the buffer's extent.
std::optional<std::vector<int>> plain_dims(const ElementAccess& access, const Parallel& loop);

/// Whether the access is plain and reaches each element from exactly one iteration.
bool is_one_to_one(const ElementAccess& access, const Parallel& loop);

}  // namespace tilejit::ir
