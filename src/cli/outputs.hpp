// Standard output, and the files that options name.
#pragma once
#include <fmt/core.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "base/unicode.hpp"

namespace tilejit::cli {

/// Prints one line, whatever the names in it hold.
template <class... Args>
void print_line(fmt::format_string<Args...> text, Args&&... args) {
  fmt::print("{}\n", terminal_line(fmt::format(text, std::forward<Args>(args)...)));
}

struct OutputKind {
  std::string_view extension;
  std::string_view beginning;
};
inline constexpr OutputKind html_output{".html", "<!DOCTYPE html"}, svg_output{".svg", "<svg"};

/// Throws if `path` is a file with something to lose: one that is neither named nor begins like that kind.
void check_output(const std::string& path, const OutputKind& kind);

/// Checks the file and replaces its contents, or for "-" prints them. Throws, saying why, if it can't.
void write_output(const std::string& path, const OutputKind& kind, std::string_view text);

/// Whether writing to one would overwrite the other. They needn't exist.
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace tilejit::cli
