#include "compiler/codegen/names.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace tilejit::codegen {
namespace {

constexpr std::size_t longest_stem = 48;

// Functions need no entry: the printer qualifies every call.
constexpr std::string_view reserved_words =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class"
    " co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype"
    " default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int"
    " long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
    " template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void"
    " volatile wchar_t while xor xor_eq"
    " blockDim blockIdx gridDim threadIdx warpSize tj linux unix NAN STD ";

// <cctype> would depend on the locale.
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_letter(char c) { return is_lower(c) || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_printable(char c) { return c >= ' ' && c <= '~'; }

bool may_be_macro(std::string_view name) {
  return name.starts_with("cuda") || name.starts_with("CU") || name.starts_with("NV_") ||
         (name.size() > 3 &&
          std::ranges::all_of(name.substr(0, 4), [](char c) { return is_letter(c) && !is_lower(c); }));
}

std::string stem_of(std::string_view wanted) {
  std::string stem;
  for (const char c : wanted.substr(0, longest_stem)) {
    if (is_letter(c) || is_digit(c)) {
      stem += c;
    } else if (!stem.empty() && stem.back() != '_') {
      stem += '_';
    }
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty()) return "v";
  const bool reserved = reserved_words.find(' ' + stem + ' ') != std::string_view::npos || parse_dtype(stem);
  return reserved || is_digit(stem.front()) || may_be_macro(stem) ? "v_" + stem : stem;
}

}  // namespace

std::string Names::bind(const void* object, std::string_view wanted) {
  const std::string stem = stem_of(wanted);
  int& uses = uses_[stem];
  bindings_.push_back({object, stem, uses});
  std::string name;
  do {
    name = ++uses == 1 ? stem : fmt::format("{}_{}", stem, uses);
  } while (!taken_.insert(name).second);
  if (!names_.emplace(object, name).second) internal_error(fmt::format("{} is bound again within its scope", stem));
  return name;
}

const std::string& Names::of(const void* object) const {
  const auto found = names_.find(object);
  ensure(found != names_.end(), "a variable or buffer is used outside its scope");
  return found->second;
}

void Names::release(std::size_t mark) {
  for (; bindings_.size() > mark; bindings_.pop_back()) {
    const Binding& binding = bindings_.back();
    taken_.erase(of(binding.object));
    names_.erase(binding.object);
    uses_[binding.stem] = binding.uses_before;
  }
}

std::string safe_comment(std::string_view text) {
  std::string result(text);
  // A backslash at the end, or its trigraph, would swallow the next line.
  std::ranges::replace_if(
      result, [](char c) { return !is_printable(c) || c == '\\' || c == '?'; }, '_');
  return result;
}

std::string safe_format(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '%') {
      result += "%%";
    } else if (is_printable(c) && c != '\\' && c != '"' && c != '?') {
      result += c;
    } else if (c != '\0') {
      result += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return result;
}

}  // namespace tilejit::codegen
