#include "runtime/cache/manifest_text.hpp"

#include <algorithm>
#include <array>

namespace tilejit::cache {

bool may_begin_manifests(std::string_view head) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; head.starts_with(mark)) head.remove_prefix(mark.size());
  // A power cut may leave a recording's first line unfinished.
  constexpr std::string_view recorded = R"({"version": 1, "targets": [)";
  if (head.starts_with(recorded) || recorded.starts_with(head.substr(0, head.find_last_not_of(" \t\r\n") + 1)))
    return true;
  if (head.find('\0') != std::string_view::npos || head.find(R"("kernels")") == std::string_view::npos) return false;

  const auto skip_to = [&](std::size_t place) { head.remove_prefix(std::min(place, head.size())); };
  for (;;) {
    skip_to(head.find_first_not_of(" \t\r\n[{"));
    if (head.starts_with('#') || head.starts_with("//")) {
      skip_to(head.find_first_of("\r\n"));
    } else if (head.starts_with("/*") && head.find("*/", 2) != std::string_view::npos) {
      skip_to(head.find("*/", 2) + 2);
    } else {
      return std::ranges::any_of(std::array{R"("version")", R"("targets")", R"("gpu")", R"("kernels")"},
                                 [&](const char* key) { return head.starts_with(key); });
    }
  }
}

}  // namespace tilejit::cache
