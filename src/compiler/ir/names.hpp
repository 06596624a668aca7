// The names of variables and buffers in printed IR.
#pragma once
#include <string>
#include <string_view>
#include <unordered_map>

namespace tilejit::ir {

bool is_identifier(std::string_view name);

/// In double quotes, with `\xNN` for every byte that could end the string or the line.
std::string quote(std::string_view text);

/// Gives each object a spelling of its own: `k`, then `k#2`. A name that is no identifier is quoted.
class UniqueNames {
 public:
  const std::string& of(const void* object, const std::string& name);
  bool knows(const void* object) const { return spellings_.contains(object); }

 private:
  std::unordered_map<const void*, std::string> spellings_;
  std::unordered_map<std::string, int> counts_;
};

}  // namespace tilejit::ir
