// Where a shared tile's elements lie.
//
// The last two dimensions form a matrix, cut into column panels that are stored one after another, each row by row.
// In a swizzled panel the 16-byte chunks of a row are permuted by the row's number, so that a column of chunks spreads
// over all banks. This is the form that TMA writes and wgmma reads. A row-major tile is one unswizzled panel.
// Only an annotation gives a tile any other form.
#pragma once
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/layout/strided_layout.hpp"

namespace tilejit::layout {

struct SharedLayout {
  std::vector<int> shape;
  int element_bytes = 1;
  int panel_bytes = 0;  ///< The width of a panel.
  bool swizzled = false;
  int slots = 0;  ///< If set, there are this many copies, chosen by an extra first index.
  /// Set if the tile isn't made of panels. `panel_bytes` is then that of the contiguous, aligned runs of a row.
  std::optional<StridedLayout> irregular;

  int rows() const { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }
  int row_bytes() const { return shape.back() * element_bytes; }
  int swizzle_bytes() const { return swizzled ? panel_bytes : 0; }
  bool has_wgmma_form() const { return !irregular && (swizzled || panel_bytes == 16); }
  /// Of the tile and of each slot.
  int alignment() const;
  std::int64_t slot_bytes() const;
  std::int64_t bytes() const;
};

SharedLayout row_major(const std::vector<int>& shape, int element_bytes);

/// `panel_bytes` is 128, 64 or 32, which are swizzled, or 16.
SharedLayout paneled(const std::vector<int>& shape, int element_bytes, int panel_bytes);

/// The widest of those panels that tiles the shape, or 0.
int widest_panel(const std::vector<int>& shape, int element_bytes);

/// The same offsets within one slot, by modes.
StridedLayout as_strided(const SharedLayout& layout);

/// The reverse: as panels if they give the same offsets, since TMA and wgmma take only those.
SharedLayout as_shared(const StridedLayout& layout, int element_bytes);

}  // namespace tilejit::layout
