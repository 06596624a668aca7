#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/math.hpp"
#include "inspect/picture/labels.hpp"
#include "inspect/picture/markup.hpp"
#include "inspect/picture/render.hpp"

namespace tilejit::picture {
namespace {

// In pixels. Nothing can measure text here, so the letters' widths are those of the widest usual fonts.
constexpr int margin = 20;
constexpr int least_text_width = 600;
constexpr int line_height = 19;
constexpr double prose_letter = 7.2;
constexpr double label_letter = 6.1;

constexpr std::string_view style =
    "text{font:13px system-ui,sans-serif;fill:#1b2230}.title{font-size:17px;font-weight:600}"
    ".heading{font-size:14px;font-weight:600}.grid text{font:10px ui-monospace,monospace;text-anchor:middle}"
    ".grid .axis text{fill:#566072}.grid .rows text{text-anchor:end}.grid .picked text{fill:#fff;font-weight:700}";

template <class... Args>
void put(std::string& out, fmt::format_string<Args...> text, Args&&... args) {
  fmt::format_to(std::back_inserter(out), text, std::forward<Args>(args)...);
}

class Grid {
 public:
  explicit Grid(const Panel& panel)
      : panel_(panel),
        detail_(detail_for(panel)),
        boxes_(boxes_of(panel, detail_)),
        cell_width_(std::max(detail_ == Detail::cells ? 32 : 12,
                             static_cast<int>(std::ceil(characters_per_cell(boxes_, 1) * label_letter)))),
        cell_height_(detail_ == Detail::cells ? 28 : 14) {
    for (int row = 0; row < panel.rows(); ++row)
      left_ = std::max(left_, static_cast<int>(count_of(panel.row_label(row)) * label_letter) + 8);
  }

  int width() const { return left_ + panel_.columns * cell_width_; }
  int height() const { return axis_height + panel_.rows() * cell_height_; }

  void draw(std::string& out, int top) const {
    put(out, "<g class=\"grid\" transform=\"translate({} {})\">\n", margin + left_, top + axis_height);
    draw_boxes(out);
    draw_borders(out);
    draw_labels(out, false);
    out += "<g class=\"picked\">";
    draw_labels(out, true);
    out += "</g>\n";
    draw_axes(out);
    out += "</g>\n";
  }

 private:
  static constexpr int axis_height = 16;

  int x_of(int cell) const { return cell % panel_.columns * cell_width_; }
  int y_of(int cell) const { return cell / panel_.columns * cell_height_; }

  /// One path for each colour keeps the file small.
  void draw_boxes(std::string& out) const {
    std::array<std::string, palette.size() + 1> paths;
    for (const Box& box : boxes_) {
      put(paths[panel_.is_picked(box.cell) ? palette.size() : panel_.colour(box.cell)], "M{0} {1}h{2}v{3}h-{2}z",
          x_of(box.cell), y_of(box.cell), box.width * cell_width_, cell_height_);
    }
    for (std::size_t colour = 0; colour < paths.size(); ++colour) {
      if (paths[colour].empty()) continue;
      put(out, "<path fill=\"{}\" stroke=\"#fff\" d=\"{}\"/>\n", colour < palette.size() ? palette[colour] : ink,
          paths[colour]);
    }
  }

  void draw_borders(std::string& out) const {
    std::string path;
    const int columns = panel_.columns;
    const auto parts = [&](int a, int b) {
      return a < 0 || b >= panel_.cells() || panel_.region(a) != panel_.region(b);
    };
    for (const Box& box : boxes_) {
      const int x = x_of(box.cell), y = y_of(box.cell), width = box.width * cell_width_;
      const int next = box.cell + box.width;
      if (box.cell < columns) put(path, "M{} 0h{}", x, width);
      if (x == 0) put(path, "M0 {}v{}", y, cell_height_);
      if (parts(box.cell, box.cell + columns)) put(path, "M{} {}h{}", x, y + cell_height_, width);
      if (next % columns == 0 || parts(box.cell, next)) put(path, "M{} {}v{}", x + width, y, cell_height_);
    }
    put(out, "<path stroke=\"{}\" stroke-width=\"1.6\" stroke-linecap=\"square\" d=\"{}\"/>\n", ink, path);
  }

  void draw_labels(std::string& out, bool picked) const {
    for (const Box& box : boxes_) {
      if (panel_.is_picked(box.cell) != picked) continue;
      const int x = x_of(box.cell) + box.width * cell_width_ / 2;
      put(out, R"(<text x="{}" y="{}">{}</text>)", x, y_of(box.cell) + (detail_ == Detail::cells ? 12 : 11), box.label);
      if (!box.second_label.empty())
        put(out, R"(<text x="{}" y="{}">{}</text>)", x, y_of(box.cell) + 23, box.second_label);
      if ((box.cell + box.width) % panel_.columns == 0) out += '\n';
    }
  }

  void draw_axes(std::string& out) const {
    out += "<g class=\"axis\">";
    for (int column = 0; column < panel_.columns; column += detail_ == Detail::cells ? 1 : 8)
      put(out, R"(<text x="{}" y="-5">{}</text>)", x_of(column) + cell_width_ / 2, column);
    out += "<g class=\"rows\">";
    for (int row = 0; row < panel_.rows(); ++row)
      put(out, R"(<text x="-5" y="{}">{}</text>)", row * cell_height_ + cell_height_ / 2 + 4, panel_.row_label(row));
    out += "</g></g>\n";
  }

  const Panel& panel_;
  Detail detail_;
  std::vector<Box> boxes_;
  int cell_width_;
  int cell_height_;
  int left_ = 0;
};

/// Sets one thing under another.
class Column {
 public:
  explicit Column(int width) : width_(width) {}

  void skip(int pixels) { top_ += pixels; }

  void write(std::string_view text, std::string_view kind = "prose", double scale = 1) {
    const auto room = static_cast<std::size_t>(width_ / (prose_letter * scale));
    while (!text.empty()) {
      const std::size_t end = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), text.size());
      top_ += static_cast<int>(line_height * scale);
      put(body_, "<text class=\"{}\" x=\"{}\" y=\"{}\">{}</text>\n", kind, margin, top_ - 5,
          escaped(text.substr(0, end)));
      text.remove_prefix(std::min(end + 1, text.size()));
    }
  }

  void draw(const Grid& grid) {
    grid.draw(body_, top_);
    top_ += grid.height();
  }

  void draw_swatches(const std::vector<std::string>& meanings) {
    int left = 0;
    for (std::size_t colour = 0; colour < meanings.size(); ++colour) {
      const int width = 30 + static_cast<int>(count_of(meanings[colour]) * prose_letter);
      if (left + width > width_) left = 0, top_ += line_height;
      put(body_, "<rect x=\"{}\" y=\"{}\" width=\"13\" height=\"13\" fill=\"{}\" stroke=\"#566072\"/>", margin + left,
          top_ + 3, palette[colour]);
      put(body_, "<text x=\"{}\" y=\"{}\">{}</text>\n", margin + left + 18, top_ + line_height - 5, meanings[colour]);
      left += width;
    }
    top_ += line_height + 2;
  }

  std::string finish(std::string_view title) const {
    return fmt::format(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" role=\"img\">\n"
        "<title>{2}</title>\n<style>{3}</style>\n<rect width=\"{0}\" height=\"{1}\" fill=\"#fff\"/>\n{4}</svg>\n",
        width_ + 2 * margin, top_ + margin, escaped(title), style, body_);
  }

 private:
  int width_;
  int top_ = margin / 2;
  std::string body_;
};

}  // namespace

std::string to_svg(const Sheet& sheet) {
  const std::vector<Grid> grids(sheet.panels.begin(), sheet.panels.end());
  int width = least_text_width;
  for (const Grid& grid : grids) width = std::max(width, grid.width());
  Column column(width);
  column.write(sheet.title, "title", 1.45);
  for (std::size_t index = 0; index < grids.size(); ++index) {
    const Panel& panel = sheet.panels[index];
    column.skip(index == 0 ? 2 : 18);
    column.write(panel.title, "heading", 1.2);
    for (const std::string& note : panel.notes) column.write(note);
    column.skip(6);
    column.draw(grids[index]);
    column.skip(10);
    column.draw_swatches(colour_legend(panel));
    for (const std::string& line : label_legend(panel, detail_for(panel))) column.write(line);
    for (const std::string& line : line_legend(panel)) column.write(line);
  }
  return column.finish(sheet.title);
}

}  // namespace tilejit::picture
