#include "cli/manifest/text_file.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/unicode.hpp"

namespace tilejit::cli {
namespace {

using namespace std::string_view_literals;

/// A manifest begins with a byte-order mark or an ASCII character, whose zero bytes tell the same.
std::string wide_encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.size() >= 4 && bytes.substr(2, 2) == "\0\0"sv) return "UTF-32LE";
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return "UTF-16BE";
  if (bytes.starts_with("\xff\xfe") || (bytes.size() >= 2 && bytes[1] == '\0')) return "UTF-16LE";
  return "";
}

}  // namespace

std::string read_bytes(const std::string& path, std::size_t limit) {
  const auto close = [](std::FILE* opened) {
    if (opened != stdin) std::fclose(opened);
  };
  const std::unique_ptr<std::FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (bytes.size() > limit) fail("{} is larger than the limit of {} MiB.", path, limit >> 20);
  }
  if (!file || std::ferror(file.get()) != 0) fail("can't read {}: {}.", path, std::strerror(errno));
  return bytes;
}

std::string decode_text(std::string_view bytes) {
  const std::string wide = wide_encoding_of(bytes);
  const auto converted = wide.empty() ? std::string(bytes) : convert_text(bytes, wide.c_str(), "UTF-8");
  if (!converted) fail("it looks like {}, but isn't valid.", wide);
  const std::string& raw = *converted;
  constexpr std::string_view mark = "\xef\xbb\xbf";
  std::string text;
  for (std::size_t i = raw.starts_with(mark) ? mark.size() : 0; i < raw.size(); ++i) {
    if (raw[i] != '\r' || raw[i + 1] != '\n') text += raw[i] == '\r' ? '\n' : raw[i];
  }
  return text;
}

}  // namespace tilejit::cli
