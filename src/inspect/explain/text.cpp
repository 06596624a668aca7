#include <algorithm>

#include "inspect/explain/report.hpp"
#include "inspect/explain/wording.hpp"
#include "inspect/picture/markup.hpp"

namespace tilejit::explain {
namespace {

std::string facts_text(const std::vector<Fact>& facts) {
  std::string text;
  std::string_view last;
  for (const Fact& fact : facts) {
    text += fmt::format("  {:15}{}\n", fact.topic == last ? "" : fact.topic, fact.text);
    last = fact.topic;
  }
  return text;
}

std::string map_text(const std::vector<Allotment>& map) {
  if (map.empty()) return {};
  std::string text = fmt::format("\n  {:>8} {:>8}  in shared memory\n", "offset", "bytes");
  for (const Allotment& allotment : map) {
    text += fmt::format("  {:>8} {:>8}  {}: {}\n", with_commas(allotment.offset), with_commas(allotment.bytes),
                        allotment.name, allotment.description);
  }
  return text;
}

std::string file_text(const File& file) {
  std::string text = file.caveat.empty() ? "" : fmt::format("\n{}: {}\n", file.name, file.caveat);
  for (const Line& line : file.lines) {
    if (line.findings.empty()) continue;
    text += fmt::format("\n{}:{}:", file.name, line.number);
    for (const std::string& part : line.source) text += ' ' + part.substr(std::min(indent_of(part), part.size()));
    text += '\n';
    for (const Finding& finding : line.findings) {
      text += fmt::format("    {:9}{}\n", label_of(finding.kind), finding.text);
      if (!finding.remedy.empty()) text += fmt::format("    {:9}{}\n", "  try", finding.remedy);
    }
  }
  return text;
}

}  // namespace

std::string to_text(const Report& report) {
  std::string text = report.title + '\n';
  for (const KernelReport& kernel : report.kernels) {
    text += fmt::format("\n== {} ==\n{}{}", kernel.symbol, facts_text(kernel.facts), map_text(kernel.shared_map));
    for (const File& file : kernel.files) text += file_text(file);
  }
  return picture::printable(text + "\n== CUDA ==\n" + report.cuda);
}

}  // namespace tilejit::explain
