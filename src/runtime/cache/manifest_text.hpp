// What the library, which records manifests but never parses them, knows of their text.
#pragma once
#include <cstddef>
#include <string_view>

namespace tilejit::cache {

/// The bytes of one string or number.
inline constexpr std::size_t max_manifest_text = 2048;

/// Whether a file that begins so stays what it is when a manifest in UTF-8 is appended: it holds such manifests, or
/// nothing.
bool may_begin_manifests(std::string_view head);

}  // namespace tilejit::cache
