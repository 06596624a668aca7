// Reads shape:stride notation.
#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "compiler/layout/strided_layout.hpp"

namespace tilejit::layout {
namespace {

/// One side of the colon.
struct Side {
  std::vector<std::vector<int>> dims;  ///< What is nested deeper is flattened, which changes no offset.
  std::string nesting;                 ///< The parentheses and commas.
};

class NotationReader {
 public:
  explicit NotationReader(std::string_view text) : text_(text) {}

  StridedLayout read() {
    StridedLayout layout{.swizzle = read_swizzle()};
    const Side shape = read_side();
    expect(":");
    const Side strides = read_side();
    skip_spaces();
    if (at_ < text_.size()) fail_here("the end");
    if (shape.nesting != strides.nesting) fail("a layout's shape and strides must be nested alike.");
    for (std::size_t dim = 0; dim < shape.dims.size(); ++dim) {
      std::vector<Mode>& modes = layout.dims.emplace_back();
      for (const int extent : shape.dims[dim]) modes.push_back({extent, strides.dims[dim][modes.size()]});
    }
    return layout;
  }

 private:
  BitSwizzle read_swizzle() {
    if (!accept("Swizzle") && !accept("Sw")) return {};
    const auto after = [&](std::string_view mark) { return expect(mark), read_number(); };
    const BitSwizzle swizzle{after("<"), after(","), after(",")};
    expect(">");
    expect("o");
    if (accept("_0") || accept("0")) expect("o");  // CuTe prints an offset between the two
    return swizzle;
  }

  Side read_side() {
    Side side{.dims = {{}}};
    for (int depth = 0;;) {
      for (; accept("("); ++depth) side.nesting += '(';
      side.dims.back().push_back(read_number());
      for (; depth > 0 && accept(")"); --depth) side.nesting += ')';
      if (depth == 0) return side;
      if (!accept(",")) fail_here("',' or ')'");
      side.nesting += ',';
      if (depth == 1) side.dims.emplace_back();
    }
  }

  int read_number() {
    accept("_");  // CuTe's mark for a constant
    int number = 0;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), number);
    if (error != std::errc{}) fail_here("a number below 2^31");
    at_ = static_cast<std::size_t>(end - text_.data());
    return number;
  }

  void skip_spaces() {
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
  }

  bool accept(std::string_view word) {
    skip_spaces();
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_here(fmt::format("'{}'", word));
  }

  [[noreturn]] void fail_here(std::string_view due) const {
    fail("this is no layout: {} is due at character {}. Write SHAPE:STRIDES, such as (8,64):(64,1).", due, at_ + 1);
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace

StridedLayout parse_strided_layout(std::string_view text) { return NotationReader(text).read(); }

}  // namespace tilejit::layout
