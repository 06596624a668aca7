#include <algorithm>

#include "base/math.hpp"
#include "base/overloaded.hpp"
#include "inspect/explain/report.hpp"
#include "inspect/explain/wording.hpp"
#include "inspect/picture/labels.hpp"
#include "inspect/picture/markup.hpp"
#include "inspect/picture/render.hpp"

namespace tilejit::explain {

extern const std::string_view report_css;

namespace {

using picture::escaped;

std::string facts_html(const std::vector<Fact>& facts) {
  std::string html = "<dl class=\"facts\">";
  std::string_view last;
  for (const Fact& fact : facts) {
    if (fact.topic != last) html += fmt::format("<dt>{}</dt>", fact.topic);
    html += fmt::format("<dd>{}</dd>\n", escaped(fact.text));
    last = fact.topic;
  }
  return html + "</dl>\n";
}

/// A row for each allotment, so that tiles which share space stand under each other.
std::string map_html(const KernelReport& kernel) {
  if (kernel.shared_map.empty()) return {};
  const auto percent = [&](std::int64_t bytes) {
    return 100.0 * static_cast<double>(bytes) / static_cast<double>(kernel.shared_bytes);
  };
  std::string html =
      "<h3>Shared memory</h3>\n<table class=\"map\"><tr><th>tile<th class=\"number\">offset<th class=\"number\">bytes"
      "<th>place; a box for each slot<th>contents</tr>\n";
  for (const Allotment& allotment : kernel.shared_map) {
    std::string slots;
    for (int slot = 0; slot < std::max(allotment.slots, 1); ++slot) slots += "<i></i>";
    html += fmt::format(
        "<tr><td><code>{}</code><td class=\"number\">{}<td class=\"number\">{}<td class=\"track\"><div>"
        "<span style=\"left:{:.2f}%;width:{:.2f}%\">{}</span></div><td>{}</tr>\n",
        escaped(allotment.name), with_commas(allotment.offset), with_commas(allotment.bytes), percent(allotment.offset),
        percent(allotment.bytes), slots, escaped(allotment.description));
  }
  return html + "</table>\n";
}

std::string line_id(int kernel, int file, int line) { return fmt::format("k{}f{}l{}", kernel, file, line); }

std::string finding_html(const Finding& finding) {
  return fmt::format("<li{}><b>{}</b><span>{}{}</span></li>", finding.is_costly() ? " class=\"costly\"" : "",
                     label_of(finding.kind), escaped(finding.text),
                     finding.remedy.empty() ? "" : fmt::format("<em>Try: {}.</em>", escaped(finding.remedy)));
}

/// Without the indentation that all of the file's lines have. The rest is a margin, so that a wrapped line keeps it.
std::string source_html(const Line& line, std::size_t common_indent) {
  constexpr std::size_t deepest = 12;
  std::string html;
  for (const std::string& part : line.source) {
    const std::size_t indent = indent_of(part);
    if (indent == std::string::npos) continue;
    html += fmt::format(R"(<code style="margin-left:{}ch">{}</code>)", std::min(indent - common_indent, deepest),
                        escaped(part.substr(indent)));
  }
  return html;
}

std::string file_html(const File& file, int kernel, int number) {
  std::string html = fmt::format("<h3>{}</h3>\n", escaped(file.name));
  if (!file.caveat.empty()) html += fmt::format("<p class=\"note\">{}</p>\n", escaped(file.caveat));
  html += "<table class=\"listing\">\n";
  std::size_t indent = std::string::npos;
  for (const Line& line : file.lines) {
    for (const std::string& part : line.source) indent = std::min(indent, indent_of(part));
  }
  int next = file.lines.front().number;
  for (const Line& line : file.lines) {
    html += fmt::format(R"(<tr id="{}" class="{}{}"><td class="number">{}<td>{}<td><ul>)",
                        line_id(kernel, number, line.number), line.findings.empty() ? "context" : "explained",
                        line.number > next ? " after-gap" : "", line.number, source_html(line, indent));
    for (const Finding& finding : line.findings) html += finding_html(finding);
    html += "</ul></tr>\n";
    next = line.next_number();
  }
  return html + "</table>\n";
}

/// Links to the lines that have something to improve.
std::string costs_html(const KernelReport& kernel, int number) {
  std::vector<std::string> links;
  for (int index = 0; index < count_of(kernel.files); ++index) {
    const File& file = kernel.files[index];
    for (const Line& line : file.lines) {
      if (std::ranges::none_of(line.findings, &Finding::is_costly)) continue;
      links.push_back(fmt::format(R"(<a href="#{}">{}:{}</a>)", line_id(number, index, line.number), escaped(file.name),
                                  line.number));
    }
  }
  if (links.empty()) return "<p class=\"verdict\">Nothing was refused or staged, and no bank conflict was found.</p>\n";
  return fmt::format("<p class=\"verdict costly\">Refusals, staging or bank conflicts at {}</p>\n",
                     fmt::join(links, ", "));
}

std::string figure_of(const Tile& tile) {
  const Overloaded panel_of{
      [](const layout::FragmentLayout& layout) { return picture::thread_panel(layout); },
      [](const layout::SharedLayout& layout) {
        return picture::bank_panel(layout::as_strided(layout), layout.element_bytes);
      },
  };
  return picture::figure(std::visit(panel_of, tile.layout));
}

/// Tiles that have the same picture share it.
std::string tiles_html(const std::vector<Tile>& tiles) {
  std::vector<std::pair<std::string, std::string>> groups;
  for (const Tile& tile : tiles) {
    const std::string figure = figure_of(tile);
    auto group = std::ranges::find(groups, figure, &decltype(groups)::value_type::second);
    if (group == groups.end()) group = groups.insert(group, {"", figure});
    group->first += fmt::format("<h4><code>{}</code> {} <small>{}</small></h4>\n", escaped(tile.name),
                                escaped(tile.description), escaped(to_string(tile.where)));
  }
  std::string html;
  for (const auto& [headings, figure] : groups)
    html += "<section class=\"tile\">\n" + headings + figure + "</section>\n";
  return html;
}

}  // namespace

std::string to_html(const Report& report) {
  // A library kernel's parameters fill several lines, so they go under the heading.
  const std::size_t name_end = std::min(report.title.find('('), report.title.size());
  std::string navigation;
  std::string sections;
  for (int number = 0; number < count_of(report.kernels); ++number) {
    const KernelReport& kernel = report.kernels[number];
    navigation += fmt::format(R"(<a href="#k{0}">{1}</a><a href="#k{0}lines">lines</a><a href="#k{0}tiles">tiles</a>)",
                              number, escaped(kernel.symbol));
    sections +=
        fmt::format("<h2 id=\"k{0}\">{1}</h2>\n{2}{3}{4}<h2 id=\"k{0}lines\">Line by line</h2>\n", number,
                    escaped(kernel.symbol), facts_html(kernel.facts), costs_html(kernel, number), map_html(kernel));
    for (int index = 0; index < count_of(kernel.files); ++index)
      sections += file_html(kernel.files[index], number, index);
    sections += fmt::format("<h2 id=\"k{}tiles\">Tiles</h2>\n{}", number, tiles_html(kernel.tiles));
  }
  const std::string body = fmt::format(
      "<h1>{}</h1>\n<p class=\"note\">{}</p>\n<nav>{}<a href=\"#cuda\">CUDA</a></nav>\n{}"
      "<h2 id=\"cuda\">CUDA</h2>\n<pre>{}</pre>\n",
      escaped(report.title.substr(0, name_end)), escaped(report.title), navigation, sections, escaped(report.cuda));
  return picture::page(report.title, body, report_css);
}

}  // namespace tilejit::explain
