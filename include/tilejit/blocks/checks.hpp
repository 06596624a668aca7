// Errors of the building blocks, which name the caller's line as the tracer's do.
#pragma once
#include <source_location>
#include <string>
#include <string_view>
#include <tilejit/lang.hpp>

namespace tilejit::blocks::detail {

using Location = std::source_location;

inline void require(bool condition, const std::string& message, Location where) {
  if (condition) return;
  const std::string_view path = where.file_name();
  throw Error(std::string(path.substr(path.rfind('/') + 1)) + ":" + std::to_string(where.line()) + ": " + message);
}

inline std::string shape_text(const lang::Tile& tile) {
  std::string text;
  for (const int extent : tile.shape()) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

}  // namespace tilejit::blocks::detail
