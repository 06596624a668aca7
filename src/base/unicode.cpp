#include "base/unicode.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <bit>
#include <cstdint>

namespace tilejit {

std::optional<std::string> convert_text(std::string_view bytes, const char* from, const char* to) {
  std::string converted(4 * bytes.size(), '\0');
  iconv_t converter = iconv_open(to, from);
  if (std::bit_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  char *in = const_cast<char*>(bytes.data()), *out = converted.data();
  std::size_t unread = bytes.size(), room = converted.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread > 0) return std::nullopt;
  converted.resize(converted.size() - room);
  return converted;
}

bool is_utf8(std::string_view bytes) { return convert_text(bytes, "UTF-8", "UTF-16LE").has_value(); }

std::string terminal_line(std::string_view text, std::string_view kept) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool ends_c1_control = code >= 0x80 && code < 0xa0 && shown.ends_with('\xc2');  // U+0080 to U+009F
    if (ends_c1_control) shown.pop_back();
    const bool is_control = code < ' ' || code == 0x7f || ends_c1_control;
    shown += is_control && kept.find(letter) == kept.npos ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return shown;
}

}  // namespace tilejit
