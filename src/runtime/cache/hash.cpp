#include "runtime/cache/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tilejit::cache {

Digest digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace tilejit::cache
