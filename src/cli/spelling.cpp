#include "cli/spelling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.hpp"
#include "base/unicode.hpp"

namespace tilejit::cli {
namespace {

constexpr std::size_t longest_shown = 80;
constexpr std::size_t most_listed = 32;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter != to[i - 1] ? 1 : 0);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string folded(std::string_view text) {
  std::string result(trimmed(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  return fmt::format("'{}{}'", terminal_line(text.substr(0, longest_shown)), text.size() > longest_shown ? "..." : "");
}

std::string unknown(std::string_view noun, std::string_view name, std::span<const std::string> valid) {
  if (valid.empty()) return fmt::format("unknown {} {}; there are none.", noun, in_quotes(name));
  const std::string typed = folded(name.substr(0, longest_shown));
  const auto distance = [&](const std::string& candidate) {  // A name that was cut short is nearest to its whole.
    const std::string whole = folded(candidate);
    return std::pair(!whole.starts_with(typed), edit_distance(typed, whole));
  };
  const std::string list = valid.size() > most_listed ? "" : fmt::format(" Valid: {}.", fmt::join(valid, ", "));
  const std::string& nearest = *std::ranges::min_element(valid, {}, distance);
  // M is as near to N as to any other letter.
  const bool is_arbitrary = typed.size() == 1 && distance(nearest).first;
  return fmt::format("unknown {} {}{}.{}", noun, in_quotes(name),
                     is_arbitrary ? "" : fmt::format("; the nearest is '{}'", nearest), list);
}

std::size_t index_of(std::string_view noun, std::string_view name, std::span<const std::string> valid) {
  const auto found = std::ranges::find(valid, name);
  if (found == valid.end()) fail("{}", unknown(noun, name, valid));
  return static_cast<std::size_t>(found - valid.begin());
}

}  // namespace tilejit::cli
