#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/math.hpp"
#include "inspect/picture/labels.hpp"
#include "inspect/picture/markup.hpp"
#include "inspect/picture/render.hpp"

namespace tilejit::picture {
namespace {

/// With both labels on one line. Beside a picked thread, the others are dots.
std::vector<Box> one_line_boxes(const Panel& panel, Detail detail) {
  std::vector<Box> boxes = boxes_of(panel, detail);
  for (Box& box : boxes) {
    if (!box.second_label.empty()) box.label += ":" + box.second_label;
    if (panel.picked && !panel.is_picked(box.cell)) box.label = '.';
  }
  return boxes;
}

void add_line(std::string& text, std::string line) {
  line.erase(line.find_last_not_of(' ') + 1);
  text += line + '\n';
}

void add_grid(std::string& text, const Panel& panel, Detail detail) {
  const std::vector<Box> boxes = one_line_boxes(panel, detail);
  const int cell_width = static_cast<int>(std::ceil(characters_per_cell(boxes, 1)));
  std::size_t margin = 0;
  for (int row = 0; row < panel.rows(); ++row) margin = std::max(margin, panel.row_label(row).size());

  std::string line(margin + 3, ' ');
  const int step = detail == Detail::cells && cell_width > 2 ? 1 : 8;
  for (int column = 0; column < panel.columns; column += step) line += fmt::format("{:<{}}", column, step * cell_width);
  for (const Box& box : boxes) {
    if (box.cell % panel.columns == 0) {
      add_line(text, line);
      line = fmt::format("{:>{}} | ", panel.row_label(box.cell / panel.columns), margin);
    }
    line += fmt::format("{:<{}}", box.label, box.width * cell_width);
  }
  add_line(text, line);
}

}  // namespace

std::string to_text(const Sheet& sheet) {
  std::string text = sheet.title + '\n';
  for (const Panel& panel : sheet.panels) {
    const Detail detail = detail_for(panel);
    if (!panel.title.empty()) text += '\n' + panel.title + '\n';
    for (const std::string& note : panel.notes) text += note + '\n';
    text += '\n';
    add_grid(text, panel, detail);
    text += '\n';
    std::vector<std::string> legend = label_legend(panel, detail);
    if (panel.picked && detail == Detail::runs) legend.erase(legend.begin());  // no thread's number is shown
    if (panel.picked) legend.push_back(fmt::format("A dot: not thread {}'s.", *panel.picked));
    for (const std::string& line : legend) text += line + '\n';
  }
  return printable(text);
}

}  // namespace tilejit::picture
