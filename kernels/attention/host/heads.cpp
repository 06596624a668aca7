#include "attention/host/heads.hpp"

#include <cmath>

#include "host/checks.hpp"

namespace tilejit::kernels {

float Heads::score_scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(size)); }

void check_heads(std::string_view operation, const Heads& heads) {
  const auto [dtype, count, key_count, size, scale] = heads;
  require(is_half(dtype), operation, "the dtype of q", dtype, "f16 or bf16");
  require(size == 64 || size == 96 || size == 128 || size == 256, operation, "the head size of q", size,
          "64, 96, 128 or 256");
  require(count > 0, operation, "the number of heads in q", count, "at least 1");
  require(key_count > 0 && count % key_count == 0, operation, "the number of heads in k", key_count,
          "a divisor of q's " + std::to_string(count));
  require(scale >= 0 && std::isfinite(scale), operation, "scale", scale, "positive and finite, or 0 for the usual one");
}

void check_key_tiles(std::string_view operation, int tile_keys, int stages) {
  require(tile_keys > 0 && tile_keys <= 256 && tile_keys % 16 == 0, operation, "tile_keys", tile_keys,
          "a multiple of 16 up to 256");
  require(stages > 0, operation, "stages", stages, "positive");
}

}  // namespace tilejit::kernels
