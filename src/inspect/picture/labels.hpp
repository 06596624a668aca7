// The labels in a panel's cells, and the legend that says what they mean.
#pragma once
#include <array>
#include <string_view>

#include "inspect/picture/panel.hpp"

namespace tilejit::picture {

/// Light enough for black labels, which say all that the colours do.
inline constexpr std::array<std::string_view, 8> palette{"#a9d3f0", "#fbd9a0", "#a6dfc9", "#f3bfd6",
                                                         "#f6f1a9", "#c6c2ec", "#f4b7a0", "#dde3e6"};
inline constexpr std::string_view ink = "#1b2230";

/// A small panel labels each cell in full. A larger one gives a short label to each run of cells that continue.
enum class Detail : bool { runs, cells };

Detail detail_for(const Panel& panel);

/// Cells of one row with one label.
struct Box {
  int cell = 0;
  int width = 1;
  std::string label;
  std::string second_label;  ///< Only at full detail.
};

std::vector<Box> boxes_of(const Panel& panel, Detail detail);

/// The characters that each cell must have room for, if a label needs `padding` more than its own.
double characters_per_cell(const std::vector<Box>& boxes, double padding);

/// What each colour that the panel uses stands for, in the palette's order.
std::vector<std::string> colour_legend(const Panel& panel);

std::vector<std::string> label_legend(const Panel& panel, Detail detail);

/// What thick lines and dark cells mean.
std::vector<std::string> line_legend(const Panel& panel);

}  // namespace tilejit::picture
