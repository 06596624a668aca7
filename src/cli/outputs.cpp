#include "cli/outputs.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "cli/spelling.hpp"
#include "runtime/cache/files.hpp"

namespace tilejit::cli {

void check_output(const std::string& path, const OutputKind& kind) {
  std::error_code ignored;
  if (path == "-" || !std::filesystem::is_regular_file(path, ignored)) return;
  try {
    constexpr std::size_t telling_bytes = 256;
    const std::string head = cache::read_file(path, telling_bytes).value_or("");
    const bool is_text = head.find('\0') == std::string::npos;
    const bool is_named_so = std::filesystem::canonical(path, ignored).extension() == kind.extension;
    if (head.empty() || head.starts_with(kind.beginning) || (is_text && is_named_so)) return;
    fail("it is not an {} file; remove it, or choose another name", kind.extension);
  } catch (const Error& error) {
    fail("can't replace {}: {}.", in_quotes(path), error.what());
  }
}

void write_output(const std::string& path, const OutputKind& kind, std::string_view text) {
  if (path == "-") return fmt::print("{}", text);
  check_output(path, kind);
  std::ofstream file(path, std::ios::binary);
  file << text;
  file.close();
  if (!file) fail("can't write {}: {}.", in_quotes(path), std::strerror(errno));
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code error, ignored;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), error);
  };
  return a == b || std::filesystem::equivalent(a, b, ignored) || (resolved(a) == resolved(b) && !error);
}

}  // namespace tilejit::cli
