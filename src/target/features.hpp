#pragma once
#include <cstdint>
#include <initializer_list>

namespace tilejit {

/// Instructions that not every target may use.
enum class Feature : std::uint8_t {
  fp8_conversion,  ///< cvt to and from e4m3 and e5m2.
  bf16_atomics,
  clusters,  ///< With them come st.async, mbarriers that count bytes, and kernels that start before the last one ends.
  tma,       ///< Loads, stores and adds tiles.
  tma_cta,   ///< A TMA load may name its own block's shared memory, which takes PTX 8.6.
  multicast,
  stmatrix,
  wgmma,
  setmaxnreg,
  vector_atomics,  ///< red of up to 16 bytes. Without it, only a pair of f16 is added at once.
};

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) mask_ |= 1U << static_cast<unsigned>(feature);
  }

  constexpr bool empty() const { return mask_ == 0; }
  constexpr bool contains(Features other) const { return (other.mask_ & ~mask_) == 0; }
  constexpr Features operator|(Features other) const { return of(mask_ | other.mask_); }
  constexpr Features operator&(Features other) const { return of(mask_ & other.mask_); }

 private:
  static constexpr Features of(unsigned mask) {
    Features features;
    features.mask_ = mask;
    return features;
  }

  unsigned mask_ = 0;
};

}  // namespace tilejit
