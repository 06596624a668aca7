#include "inspect/explain/findings.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/math.hpp"

namespace tilejit::explain {
namespace {

namespace fs = std::filesystem;

/// Lines with nothing to say are shown where there are at most this many in a row.
constexpr int longest_context = 3;
constexpr int longest_statement = 4;

std::vector<std::string> read_lines(const char* path) {
  std::vector<std::string> lines;
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line.erase(line.find_last_not_of(" \t\r") + 1));
  return lines;
}

/// Whether the lines leave a call open, other than for a lambda's body.
bool runs_on(const std::vector<std::string>& lines) {
  std::ptrdiff_t open = 0;
  for (const std::string& line : lines) open += std::ranges::count(line, '(') - std::ranges::count(line, ')');
  return open > 0 && !lines.back().ends_with('{');
}

/// `path` is a location's own string, and so lies in the program or library that was compiled from the file.
bool is_newer_than_its_program(const char* path) {
  Dl_info program{};
  if (dladdr(path, &program) == 0) return false;
  std::error_code error;
  auto built = fs::last_write_time(program.dli_fname, error);
  if (error) built = fs::last_write_time("/proc/self/exe", error);  // it was found along the PATH
  return !error && fs::last_write_time(path, error) > built;
}

}  // namespace

std::string_view label_of(Finding::Kind kind) {
  constexpr std::array labels{"tile", "does", "uses", "barrier", "staging", "banks", "refused"};
  return labels.at(static_cast<std::size_t>(kind));
}

void Findings::add(const Location& where, Finding::Kind kind, std::string text, std::string remedy) {
  const LineKey key = key_of(where);
  if (std::ranges::find(paths_, key.first) == paths_.end()) paths_.push_back(where.file_name());
  std::vector<Finding>& line = lines_[key];
  const Finding finding{kind, std::move(text), std::move(remedy)};
  if (std::ranges::find(line, finding) == line.end())
    line.insert(std::ranges::upper_bound(line, kind, {}, &Finding::kind), finding);
}

std::vector<File> Findings::files() const {
  std::vector<File> files;
  for (const char* path : paths_) {
    const std::vector<std::string> source = read_lines(path);
    File& file = files.emplace_back(File{.name = fs::path(path).filename()});
    if (source.empty()) {
      file.caveat = fmt::format("Its text is left out, since {} can't be read.", path);
    } else if (is_newer_than_its_program(path)) {
      file.caveat = "The file has changed since it was compiled, so its text may not match these line numbers.";
    }
    const auto add_line = [&](int number, std::vector<Finding> findings) {
      Line& line = file.lines.emplace_back(Line{number, {}, std::move(findings)});
      while (number >= 1 && number <= count_of(source) && count_of(line.source) < longest_statement) {
        line.source.push_back(source[number - 1]);
        if (line.findings.empty() || !runs_on(line.source) || lines_.contains({path, ++number})) break;
      }
    };
    for (const auto& [key, findings] : lines_) {
      if (key.first != path) continue;
      if (!source.empty() && !file.lines.empty() && key.second - file.lines.back().next_number() <= longest_context) {
        while (file.lines.back().next_number() < key.second) add_line(file.lines.back().next_number(), {});
      }
      add_line(key.second, findings);
    }
  }
  std::erase_if(files, [](const File& file) { return file.lines.empty(); });
  return files;
}

}  // namespace tilejit::explain
