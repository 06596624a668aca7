// The catalogue's kernels that are made of <tilejit/blocks.hpp>.
#include <tilejit/jit.hpp>

#include "catalogue/block_sparse_attention.hpp"
#include "catalogue/stream_k_gemm.hpp"

void register_blocks() {
  using tilejit::Jit;
  register_kernel(Jit("catalogue_block_sparse_attention", block_sparse_attention::kernel,
                      {"heads", "key_heads", "length", "head_size", "dtype", "causal", "block", "stages",
                       "q_in_registers", "persistent"}));
  register_kernel(Jit("catalogue_stream_k_gemm", stream_k_gemm::kernel,
                      {"N", "K", "dtype", "out_dtype", "tile_m", "tile_n", "tile_k", "stages", "threads"}));
}
