// The catalogue's sequence models: linear attention and its relatives, and DeepSeek's sparse attention.
#include <tilejit/tilejit.hpp>
#include <vector>

#include "catalogue/gated_delta_rule.hpp"
#include "catalogue/lightning_indexer.hpp"
#include "catalogue/linear_attention.hpp"
#include "catalogue/mamba_chunk_scan.hpp"
#include "catalogue/sparse_mla.hpp"
#include "catalogue/sparse_mla_backward.hpp"
#include "catalogue/sparse_mla_by_roles.hpp"

void register_sequences() {
  using tilejit::Jit;
  static const std::vector<Jit> all{
      Jit("catalogue_linear_attention", linear_attention::kernel,
          {"heads", "key_size", "value_size", "scale", "chunk", "columns", "stages", "threads"}),
      Jit("catalogue_mamba_chunk_scan", mamba_chunk_scan::kernel,
          {"heads", "groups", "head_size", "state_size", "chunk", "block_heads", "rows", "columns", "stages",
           "threads"}),
      Jit("catalogue_gated_delta_rule", gated_delta_rule::kernel,
          {"heads", "key_size", "value_size", "scale", "columns", "stages", "threads"}),
      Jit("catalogue_lightning_indexer", lightning_indexer::kernel,
          {"heads", "head_size", "tile_keys", "stages", "threads", "persistent"}),
      Jit("catalogue_sparse_mla", sparse_mla::kernel, {"heads", "chosen", "scale", "tile_keys", "stages"}),
      Jit("catalogue_sparse_mla_by_roles", sparse_mla_by_roles::kernel,
          {"heads", "chosen", "scale", "tile_keys", "front_slots", "in_turns"}),
      Jit("catalogue_sparse_mla_backward", sparse_mla_backward::kernel,
          {"heads", "chosen", "scale", "tile_keys", "columns", "stages"}),
  };
  for (const Jit& jit : all) tilejit::register_kernel(jit);
}
