#include "cli/layout/words.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "cli/spelling.hpp"
#include "compiler/layout/shared_layout.hpp"

namespace tilejit::cli {
namespace {

/// Nothing if a piece between the separators is no number.
std::optional<std::vector<int>> numbers_between(std::string_view separators, std::string_view text) {
  std::vector<int> numbers;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    const std::string_view piece = trimmed(text.substr(start, end - start));
    const auto [stop, error] = std::from_chars(piece.data(), piece.data() + piece.size(), numbers.emplace_back());
    if (error != std::errc{} || stop != piece.data() + piece.size()) return std::nullopt;
    start = end + 1;
  }
  return numbers;
}

}  // namespace

std::vector<int> read_numbers(std::string_view what, std::string_view text, std::size_t count) {
  const auto numbers = numbers_between("xX,", text);
  if (!numbers || (count != 0 && numbers->size() != count)) {
    fail("{}: {} isn't {}.", what, in_quotes(text),
         count == 1 ? "a whole number"
                    : fmt::format("{}whole numbers with x between them", count == 0 ? "" : fmt::format("{} ", count)));
  }
  return *numbers;
}

std::vector<lang::Digit> read_digits(std::string_view what, std::string_view text) {
  std::string bare = folded(text);
  std::erase_if(bare, [](char letter) { return letter == '{' || letter == '}'; });
  constexpr std::string_view replicated = "replicated";
  for (std::size_t at = 0; (at = bare.find(replicated)) != std::string::npos;)
    bare.replace(at, replicated.size(), fmt::format("{},0", lang::replicated));
  const auto numbers = bare.empty() ? std::vector<int>{} : numbers_between(",", bare);
  if (!numbers || numbers->size() % 3 != 0) {
    fail(
        "{}: {} is no list of digits. Write each as {{extent,dim,stride}} or {{extent,replicated}}, with commas "
        "between.",
        what, in_quotes(text));
  }
  std::vector<lang::Digit> digits;
  for (auto next = numbers->begin(); next != numbers->end(); next += 3) digits.push_back({next[0], next[1], next[2]});
  return digits;
}

MemoryLayout read_swizzled_tile(std::string_view swizzle, const Coordinates& shape, DType dtype) {
  MemoryLayout plain = MemoryLayout::row_major(shape);
  const std::vector<std::string> names{"none", "32", "64", "128", "widest"};
  const std::string& name = names[index_of("swizzle", folded(swizzle), names)];
  const int bytes = name == "none"     ? 0
                    : name == "widest" ? layout::widest_panel(shape, size_of(dtype))
                                       : std::stoi(name);
  return bytes == 0 ? plain : tile_to_shape(MemoryLayout::swizzle_atom(bytes, dtype), shape);
}

}  // namespace tilejit::cli
