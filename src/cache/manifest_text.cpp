#include "cache/manifest_text.hpp"

#include <algorithm>

namespace tilejit::cache {

bool may_begin_manifests(std::string_view head) {
  constexpr std::size_t none = std::string_view::npos;
  if (head.find('\0') != none) return false;
  const auto skip_to = [&](std::size_t place) { head.remove_prefix(std::min(place, head.size())); };
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; head.starts_with(mark)) skip_to(mark.size());
  for (;;) {
    skip_to(head.find_first_not_of(" \t\r\n"));
    if (head.starts_with('#') || head.starts_with("//")) {
      skip_to(head.find_first_of("\r\n"));
    } else if (head.starts_with("/*") && head.find("*/", 2) != none) {
      skip_to(head.find("*/", 2) + 2);
    } else {
      return head.empty() || ((head[0] == '{' || head[0] == '[') && head.find(R"("kernels")") != none);
    }
  }
}

}  // namespace tilejit::cache
