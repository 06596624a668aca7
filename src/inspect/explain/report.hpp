// An explanation as data. It is read off the schedules and the thread IR that the compiler made, and decides nothing.
#pragma once
#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "compiler/lower/lower.hpp"

namespace tilejit::explain {

struct Finding {
  enum class Kind : std::uint8_t { tile, operation, instruction, barrier, staging, conflict, refusal };
  Kind kind;
  std::string text;
  std::string remedy;
  bool operator==(const Finding&) const = default;

  /// Whether it is something to improve.
  bool is_costly() const { return kind >= Kind::staging; }
};

std::string_view label_of(Finding::Kind kind);

struct Line {
  int number = 0;
  /// Its text, and the lines that its statement runs on to. None if the file can't be read.
  std::vector<std::string> source;
  std::vector<Finding> findings;  ///< None in a line that is there as context.

  int next_number() const { return number + std::max(static_cast<int>(source.size()), 1); }
};

struct File {
  std::string name;
  std::string caveat;  ///< Why its text is missing, or may not be what was compiled.
  std::vector<Line> lines;
};

struct Tile {
  std::string name;
  DType dtype;
  Location where;
  std::string description;
  std::variant<layout::FragmentLayout, layout::SharedLayout> layout;
};

/// Some bytes of shared memory. Tiles whose lifetimes don't meet may have the same ones.
struct Allotment {
  std::string name;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  int slots = 0;
  std::string description;
};

struct Fact {
  std::string topic;
  std::string text;
};

struct KernelReport {
  std::string symbol;
  std::vector<Fact> facts;
  std::vector<Allotment> shared_map;  ///< By offset.
  std::int64_t shared_bytes = 0;
  std::vector<File> files;
  std::vector<Tile> tiles;  ///< Fragments first.
};

struct Report {
  std::string title;
  std::vector<KernelReport> kernels;
  std::string cuda;
};

/// What ptxas printed for the same code, or why there is nothing.
struct CompileLog {
  std::string text;
  std::string absence;
};

Report make_report(const std::string& label, const lower::Lowering& lowering, const CompileLog& log);

std::string to_text(const Report& report);
std::string to_html(const Report& report);

}  // namespace tilejit::explain
