// What a picture shows, apart from how it is drawn.
#pragma once
#include <optional>
#include <string>
#include <vector>

#include "compiler/layout/copy_layout.hpp"

namespace tilejit::picture {

/// One grid, with a cell for each element of a tile. The tables are in row-major order.
struct Panel {
  enum class Kind : bool { threads, banks };
  Kind kind;
  std::string title;
  std::vector<std::string> notes;
  std::vector<int> shape;
  int columns = 1;  ///< As drawn: leading dimensions are stacked, and long vectors and rows are folded.

  std::vector<int> values;        ///< The first thread, or the offset.
  std::vector<int> registers;     ///< May be empty.
  std::vector<int> instructions;  ///< May be empty.

  int threads = 0;
  std::vector<int> replicas{0};  ///< From an element's first thread to each of its threads.
  std::optional<int> picked;     ///< A thread.

  int element_bytes = 0;
  std::vector<int> block;  ///< The shape of the innermost blocks of a memory layout.

  int cells() const;
  int rows() const;
  int bank(int cell) const;
  /// From 0 to 7.
  int colour(int cell) const;
  /// A thick line parts cells of different regions: warps, or blocks.
  int region(int cell) const;
  bool is_picked(int cell) const;
  /// Whether the cell continues the one before it: in the same thread and instruction, or the same 16 bytes.
  bool continues(int cell) const;
  /// The row's number, or else the coordinates of its first cell.
  std::string row_label(int row) const;
};

struct Sheet {
  std::string title;
  std::vector<Panel> panels;
};

Panel thread_panel(const layout::FragmentLayout& layout);
Panel bank_panel(const layout::StridedLayout& layout, int element_bytes);

/// Which thread addresses each element, and which holds it; in which instruction for both.
Panel partition_panel(const layout::CopyLayout& copy);
Panel retile_panel(const layout::CopyLayout& copy);

/// "no bank conflicts" or "8-way bank conflicts".
std::string conflicts_text(int ways);

}  // namespace tilejit::picture
