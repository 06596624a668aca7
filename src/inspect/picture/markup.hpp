// Users' names and source, made safe to show.
#pragma once
#include <string>
#include <string_view>

namespace tilejit::picture {

/// Valid UTF-8 without control characters, but for tabs and newlines: the rest become U+FFFD.
std::string printable(std::string_view text);

/// That, as text or an attribute's value in HTML or SVG.
std::string escaped(std::string_view text);

}  // namespace tilejit::picture
