// The files that the build embeds, so that a page needs no other.
#pragma once
#include <string_view>

namespace tilejit::picture {

extern const std::string_view page_css;
extern const std::string_view viewer_js;

}  // namespace tilejit::picture
