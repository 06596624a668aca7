// The three forms of a picture.
#pragma once
#include <string_view>

#include "inspect/picture/panel.hpp"

namespace tilejit::picture {

std::string to_text(const Sheet& sheet);
std::string to_svg(const Sheet& sheet);
std::string to_html(const Sheet& sheet);

/// A panel with its notes and legend, for a `page`, whose script draws it.
std::string figure(const Panel& panel);

/// A whole document around `body`, which is markup. `title` is text.
std::string page(std::string_view title, std::string_view body, std::string_view more_style = {});

}  // namespace tilejit::picture
