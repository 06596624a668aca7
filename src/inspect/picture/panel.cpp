#include "inspect/picture/panel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/math.hpp"

namespace tilejit::picture {
namespace {

using layout::warp_size;

constexpr int chunk_bytes = 16;

/// A fold that divides the row keeps the pattern's columns under each other. A lone column is laid down as a row.
int columns_for(const std::vector<int>& shape) {
  const bool is_column = shape.empty() || shape.back() == 1;
  const int row = is_column ? static_cast<int>(product(shape)) : shape.back();
  const int most = product(shape) == row ? 64 : 256;
  if (row <= most) return row;
  for (int columns = most; columns >= most / 4; --columns) {
    if (row % columns == 0) return columns;
  }
  return most;
}

/// What it costs to read down the tile's columns, which is what a swizzle is for.
std::string column_note(const layout::StridedLayout& layout, const Panel& panel) {
  const bool has_matrices = layout::contiguous_run(layout) * panel.element_bytes % chunk_bytes == 0;
  const int row = panel.shape.back();
  const int rows = panel.cells() / row;
  const int lanes = std::min(rows, has_matrices ? 8 : warp_size);
  const int bytes = has_matrices ? chunk_bytes : panel.element_bytes;
  layout::BankCost cost;
  for (int top = 0; top + lanes <= rows; top += lanes) {
    for (int column = 0; column < row; column += bytes / panel.element_bytes) {
      layout::WarpAccess access{.bytes = bytes};
      for (int lane = 0; lane < lanes; ++lane)
        access.addresses[lane] = panel.values[(top + lane) * row + column] * panel.element_bytes;
      cost.add(layout::cost_of(access));
    }
  }
  return fmt::format("Reading {} bytes from each of {} rows{}: {}.", bytes, lanes,
                     has_matrices && lanes == 8 ? ", as ldmatrix does" : "", conflicts_text(cost.ways));
}

}  // namespace

int Panel::cells() const { return count_of(values); }
int Panel::rows() const { return ceil_div(cells(), columns); }
int Panel::bank(int cell) const { return layout::bank_of(values[cell] * element_bytes); }

int Panel::colour(int cell) const {
  if (kind == Kind::banks) return bank(cell) / 4;
  return (threads > warp_size ? values[cell] / warp_size : values[cell]) % 8;
}

int Panel::region(int cell) const {
  if (kind == Kind::threads) return values[cell] / warp_size;
  std::vector<int> corner = layout::element_at(shape, cell);
  for (std::size_t dim = 0; dim < corner.size(); ++dim) corner[dim] -= corner[dim] % block[dim];
  return layout::index_of(shape, corner);
}

bool Panel::is_picked(int cell) const { return picked && std::ranges::binary_search(replicas, *picked - values[cell]); }

bool Panel::continues(int cell) const {
  if (cell % columns == 0) return false;
  if (kind == Kind::banks)
    return values[cell] == values[cell - 1] + 1 && values[cell] * element_bytes % chunk_bytes != 0;
  return values[cell] == values[cell - 1] && (instructions.empty() || instructions[cell] == instructions[cell - 1]);
}

std::string Panel::row_label(int row) const {
  std::vector<int> first = layout::element_at(shape, row * columns);
  if (!shape.empty() && columns == shape.back()) first.pop_back();
  return fmt::format("{}", fmt::join(first, ","));
}

Panel thread_panel(const layout::FragmentLayout& layout) {
  Panel panel{.kind = Panel::Kind::threads,
              .shape = layout.shape,
              .columns = columns_for(layout.shape),
              .threads = layout::slot_count(layout.threads),
              .replicas = layout::replica_distances(layout)};
  for (int cell = 0; cell < product(layout.shape); ++cell) {
    const std::vector<int> element = layout::element_at(layout.shape, cell);
    panel.values.push_back(layout::number_of(layout.threads, element));
    panel.registers.push_back(layout::number_of(layout.registers, element));
  }
  return panel;
}

Panel bank_panel(const layout::StridedLayout& layout, int element_bytes) {
  const std::vector<int> shape = layout::shape_of(layout);
  Panel panel{.kind = Panel::Kind::banks,
              .notes = {layout::to_string(layout)},
              .shape = shape,
              .columns = columns_for(shape),
              .values = layout::offsets_of(layout),
              .element_bytes = element_bytes};
  for (const std::vector<layout::Mode>& modes : layout.dims) panel.block.push_back(modes.front().extent);
  if (panel.cells() > shape.back()) panel.notes.push_back(column_note(layout, panel));
  return panel;
}

Panel partition_panel(const layout::CopyLayout& copy) {
  Panel panel = thread_panel(copy.fragment);
  panel.instructions = std::exchange(panel.registers, {});
  // Backwards, so that the first of the replicas is what stays.
  for (int thread = panel.threads - 1; thread >= 0; --thread) {
    for (int instruction = 0; instruction < count_of(copy.instructions); ++instruction) {
      for (const std::vector<int>& element : layout::addressed_by(copy, thread, instruction)) {
        const int cell = layout::index_of(panel.shape, element);
        panel.values[cell] = thread;
        panel.instructions[cell] = instruction;
      }
    }
  }
  return panel;
}

Panel retile_panel(const layout::CopyLayout& copy) {
  Panel panel = thread_panel(copy.fragment);
  std::vector<int> instruction_of(layout::slot_count(copy.fragment.registers));
  for (int instruction = 0; instruction < count_of(copy.instructions); ++instruction) {
    for (const int number : copy.instructions[instruction]) instruction_of[number] = instruction;
  }
  for (const int number : panel.registers) panel.instructions.push_back(instruction_of[number]);
  return panel;
}

std::string conflicts_text(int ways) {
  return ways == 1 ? "no bank conflicts" : fmt::format("{}-way bank conflicts", ways);
}

}  // namespace tilejit::picture
