#pragma once
#include <optional>
#include <string>
#include <string_view>

namespace tilejit {

/// The encodings are named as for iconv. Nothing if `bytes` isn't valid in the first.
std::optional<std::string> convert_text(std::string_view bytes, const char* from, const char* to);

bool is_utf8(std::string_view bytes);

/// With "\x1b" for each control character that isn't in `kept`, so that no name can command a terminal.
std::string terminal_line(std::string_view text, std::string_view kept = "");

/// For text that may have several lines.
inline std::string terminal_text(std::string_view text) { return terminal_line(text, "\n\t"); }

}  // namespace tilejit
