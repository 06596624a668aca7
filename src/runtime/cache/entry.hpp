// What names a cache entry, and what its file holds.
#pragma once
#include <span>
#include <string>
#include <string_view>

#include "runtime/artifact/artifact.hpp"
#include "runtime/artifact/variant.hpp"
#include "runtime/cache/hash.hpp"

namespace tilejit::cache {

/// A hash of the compiler's sources, made while building: an edit to the compiler retires every older entry.
std::string_view compiler_fingerprint();

/// Everything that decides a cubin, except NVRTC's version. That is in the entry, since a hit must not need NVRTC.
struct KeyParts {
  std::string_view name;
  std::string_view program;  ///< As `ir::to_string` prints it.
  std::span<const ViewClass> variant;
  std::string_view target;
  std::span<const std::string> options;
  std::string_view compiler = compiler_fingerprint();
};

Digest key_of(const KeyParts& parts);

/// The same for artifacts that load and launch alike.
Digest digest_of_code(const Artifact& artifact);

std::string encode_entry(const Digest& key, const Artifact& artifact);

/// Throws, saying what is wrong, unless `bytes` is an intact entry for `key`.
Artifact decode_entry(const Digest& key, std::string_view bytes);

}  // namespace tilejit::cache
