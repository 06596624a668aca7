// JSON as people write it, with the line of each value.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tilejit::cli {

inline constexpr std::size_t max_json_depth = 16;
inline constexpr std::size_t max_json_values = 1'000'000;

struct Json {
  enum class Kind : std::uint8_t { null, scalar, list, object };
  Kind kind = Kind::null;
  int line = 0;
  std::string key;          ///< Where it is a member of an object.
  std::string text;         ///< A string's contents, or a number or a boolean as it is written.
  std::vector<Json> items;  ///< Or members, no two with one key.
};

/// Every value in `text`, one after another. Allows comments (`//`, `/* */` and `#`) and trailing commas. An error
/// begins with `file` and the line.
std::vector<Json> parse_json(std::string text, const std::string& file);

}  // namespace tilejit::cli
