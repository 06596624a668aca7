// The catalogue's GEMMs, and its kernels on rows.
#include <array>
#include <tilejit/tilejit.hpp>

#include "catalogue/bitnet_gemv.hpp"
#include "catalogue/convolution.hpp"
#include "catalogue/cross_entropy.hpp"
#include "catalogue/dropout.hpp"
#include "catalogue/hadamard.hpp"
#include "catalogue/pointer_gemm.hpp"
#include "catalogue/radix_top_k.hpp"
#include "catalogue/w4a8_gemm.hpp"

void register_products() {
  using tilejit::Jit;
  static const std::array jits = {
      Jit("catalogue_bitnet_gemv", bitnet_gemv::kernel, {"N", "K", "rows", "stages", "threads"}),
      Jit("catalogue_convolution", convolution::kernel,
          {"images", "height", "width", "channels", "features", "size", "stride", "padding", "dilation", "tile_m",
           "tile_n", "tile_k", "stages", "threads", "teams", "cluster"}),
      Jit("catalogue_cross_entropy", cross_entropy::kernel, {"vocabulary", "blocks", "threads"}),
      Jit("catalogue_dropout", dropout::kernel, {"p", "tile", "threads"}),
      Jit("catalogue_hadamard", hadamard::kernel, {"size", "scale", "dtype", "threads"}),
      Jit("catalogue_pointer_gemm", pointer_gemm::kernel,
          {"N", "K", "tile_m", "tile_n", "tile_k", "stages", "threads"}),
      Jit("catalogue_radix_top_k", radix_top_k::kernel, {"k", "digit_bits", "chunk", "threads"}),
      Jit("catalogue_w4a8_gemm", w4a8_gemm::kernel,
          {"N", "K", "tile_m", "tile_n", "tile_k", "stages", "threads", "cluster"}),
  };
  for (const Jit& jit : jits) tilejit::register_kernel(jit);
}
