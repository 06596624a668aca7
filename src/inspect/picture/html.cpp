#include <fmt/format.h>

#include <map>

#include "base/math.hpp"
#include "inspect/picture/assets.hpp"
#include "inspect/picture/labels.hpp"
#include "inspect/picture/markup.hpp"
#include "inspect/picture/render.hpp"

namespace tilejit::picture {
namespace {

/// A table as JSON. Most rows of a layout repeat another but for a constant, so each is given as its first value and
/// the number of a pattern. The script thus knows no layouts, and a page of large tiles is still small.
template <class Value>
std::string packed(const Panel& panel, Value value_of) {
  std::map<std::vector<int>, int> numbers;
  std::vector<std::string> patterns;
  std::vector<int> rows;
  for (int first = 0; first < panel.cells(); first += panel.columns) {
    std::vector<int> pattern;
    for (int cell = first; cell < std::min(first + panel.columns, panel.cells()); ++cell)
      pattern.push_back(value_of(cell) - value_of(first));
    const auto [entry, is_new] = numbers.try_emplace(pattern, count_of(patterns));
    if (is_new) patterns.push_back(fmt::format("[{}]", fmt::join(pattern, ",")));
    rows.insert(rows.end(), {value_of(first), entry->second});
  }
  return fmt::format(R"({{"patterns":[{}],"rows":[{}]}})", fmt::join(patterns, ","), fmt::join(rows, ","));
}

/// Numbers alone, so nothing in it needs escaping.
std::string data_of(const Panel& panel) {
  std::string data =
      fmt::format(R"("shape":[{}],"columns":{},"replicas":[{}],"picked":{})", fmt::join(panel.shape, ","),
                  panel.columns, fmt::join(panel.replicas, ","), panel.picked.value_or(-1));
  const auto add = [&](std::string_view name, auto value_of) {
    data += fmt::format(R"(,"{}":{})", name, packed(panel, value_of));
  };
  add(panel.kind == Panel::Kind::threads ? "thread" : "offset", [&](int cell) { return panel.values[cell]; });
  add("colour", [&](int cell) { return panel.colour(cell); });
  add("region", [&](int cell) { return panel.region(cell); });
  if (panel.kind == Panel::Kind::banks) add("bank", [&](int cell) { return panel.bank(cell); });
  if (!panel.registers.empty()) add("register", [&](int cell) { return panel.registers[cell]; });
  if (!panel.instructions.empty()) add("instruction", [&](int cell) { return panel.instructions[cell]; });
  return "{" + data + "}";
}

std::string legend_of(const Panel& panel) {
  std::string html = "<ul class=\"swatches\">";
  int colour = 0;
  for (const std::string& meaning : colour_legend(panel))
    html += fmt::format(R"html(<li><i style="background:var(--colour{})"></i>{}</li>)html", colour++, meaning);
  const Panel unpicked{.kind = panel.kind, .shape = panel.shape, .threads = panel.threads, .block = panel.block};
  return html + fmt::format("</ul><p>{} {} Dark: all that {}. Red frame: the pointer, or what is magnified.</p>",
                            fmt::join(label_legend(panel, Detail::cells), " "), fmt::join(line_legend(unpicked), " "),
                            panel.kind == Panel::Kind::threads ? "belongs to the thread under the pointer"
                                                               : "lies in the bank under the pointer");
}

}  // namespace

std::string figure(const Panel& panel) {
  std::string html = fmt::format("<figure data-panel='{}'>\n", data_of(panel));
  for (const std::string& note : panel.notes) html += fmt::format("<p class=\"note\">{}</p>\n", escaped(note));
  return html +
         fmt::format(
             "<output>Point at a cell, or use the arrow keys.</output>\n"
             "<div class=\"views\"><canvas class=\"whole\" tabindex=\"0\">This picture needs JavaScript.</canvas>"
             "<canvas class=\"lens\"></canvas></div>\n<figcaption>{}</figcaption>\n</figure>\n",
             legend_of(panel));
}

std::string page(std::string_view title, std::string_view body, std::string_view more_style) {
  std::string colours = fmt::format("--ink:{};", ink);
  for (std::size_t colour = 0; colour < palette.size(); ++colour)
    colours += fmt::format("--colour{}:{};", colour, palette[colour]);
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n<title>{}</title>\n"
      "<style>\n:root{{{}}}\n{}{}</style>\n</head>\n<body>\n{}<script>\n{}</script>\n</body>\n</html>\n",
      escaped(title), colours, page_css, more_style, body, viewer_js);
}

std::string to_html(const Sheet& sheet) {
  std::string body = fmt::format("<h1>{}</h1>\n", escaped(sheet.title));
  for (const Panel& panel : sheet.panels) {
    if (!panel.title.empty()) body += fmt::format("<h2>{}</h2>\n", escaped(panel.title));
    body += figure(panel);
  }
  return page(sheet.title, body);
}

}  // namespace tilejit::picture
