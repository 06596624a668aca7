#pragma once
#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace tilejit::explain {

/// "1 slot", "1,024 bytes".
inline std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

/// `npos` for a blank line.
inline std::size_t indent_of(std::string_view line) { return line.find_first_not_of(" \t"); }

/// "128x64".
inline std::string shape_text(const std::vector<int>& shape) {
  return shape.empty() ? "1" : fmt::format("{}", fmt::join(shape, "x"));
}

template <class Buffers>
std::string names_of(const Buffers& buffers) {
  std::vector<std::string> names;
  for (const auto& buffer : buffers) names.push_back(buffer->name);
  return fmt::format("{}", fmt::join(names, " and "));
}

}  // namespace tilejit::explain
