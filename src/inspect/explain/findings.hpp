// What there is to say about each line of a kernel.
#pragma once
#include <map>

#include "inspect/explain/report.hpp"

namespace tilejit::explain {

using Roles = std::vector<passes::Schedule>;

/// A file and a line.
using LineKey = std::pair<std::string_view, int>;
inline LineKey key_of(const Location& where) { return {where.file_name(), static_cast<int>(where.line())}; }

class Findings {
 public:
  /// The file that has the kernel comes first.
  explicit Findings(const Location& kernel) : paths_{kernel.file_name()} {}

  /// Drops a repeat, as unrolled and peeled code makes them.
  void add(const Location& where, Finding::Kind kind, std::string text, std::string remedy = {});

  /// Those that have findings, with the text of the lines if it can be read.
  std::vector<File> files() const;

 private:
  std::vector<const char*> paths_;
  std::map<LineKey, std::vector<Finding>> lines_;
};

/// From the scheduled tile operations: how each is done, what it waits for, and what was declined.
void add_operations(const passes::Schedule& role, Findings& findings);

/// From the thread IR: the instructions that move and multiply, with their widths and bank conflicts.
void add_instructions(const thread::Kernel& kernel, const Roles& roles, Findings& findings);

}  // namespace tilejit::explain
