#include "compiler/ir/names.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace tilejit::ir {

bool is_identifier(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  return !name.empty() && is_letter(name.front()) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      result += c;
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return result + '"';
}

const std::string& UniqueNames::of(const void* object, const std::string& name) {
  const auto [entry, is_new] = spellings_.try_emplace(object);
  if (is_new) {
    entry->second = is_identifier(name) ? name : quote(name);
    if (const int count = ++counts_[name]; count > 1) entry->second += fmt::format("#{}", count);
  }
  return entry->second;
}

}  // namespace tilejit::ir
