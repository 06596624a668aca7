#include "cli/sizes.hpp"

#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "cli/spelling.hpp"

namespace tilejit::cli {
namespace {

constexpr std::string_view size_letters = "kmgt";

}  // namespace

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < size_letters.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, "KMGT"[unit]);
}

std::uint64_t read_size(std::string_view option, std::string_view text) {
  const std::string word = folded(text);
  double size = -1;
  std::string unit = folded(std::from_chars(word.data(), word.data() + word.size(), size).ptr);
  if (const std::size_t power = size_letters.find(unit.c_str()[0]); power != std::string_view::npos) {
    size = std::ldexp(size, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  if (!(size >= 0 && size < 0x1p63) || !(unit.empty() || unit == "b")) {
    fail("{} is {}, but must be a size such as 4096, 500M or 1.5GiB.", option, in_quotes(text));
  }
  return static_cast<std::uint64_t>(size);
}

}  // namespace tilejit::cli
