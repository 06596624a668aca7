// The transformer's layers, with their KV cache.
#pragma once
#include <tilejit/kernels/paged_attention.hpp>
#include <variant>

#include "linear.hpp"

namespace engine {

/// A step's tokens, as rows of `x`, and where they stand.
struct Batch {
  tilejit::TensorView x, positions, slots;
  tilejit::TensorView block_table, lengths;
  std::optional<tilejit::TensorView> query_starts;  ///< Unless each sequence has one row.
};

inline tilejit::TensorView first_rows(const tilejit::TensorView& all, int count) {
  tilejit::Dims shape = all.shape();
  shape[0] = count;
  return all.part(0, all.dtype(), shape, all.strides());
}

class Model {
 public:
  /// Has room for `most_rows` of `most_sequences` in a step, at positions below `context`, and `pages` in each layer's
  /// cache.
  Model(const std::filesystem::path& folder, const Config& config, tilejit::Device device, int most_rows,
        int most_sequences, int context, int pages);

  /// Where `run_layers` keeps the attention's plan for batches of these shapes.
  tilejit::Array allocate_plan(const Batch& batch) const;
  /// Overwrites `batch.x`, and appends to the cache. Gives each sequence's last row, after the final norm.
  tilejit::TensorView run_layers(const Batch& batch, const tilejit::TensorView& plan, tilejit::Stream stream) const;
  void find_logits(const tilejit::TensorView& x, const tilejit::TensorView& logits, tilejit::Stream stream) const;

  const tilejit::Array& embeddings() const { return weights_.embeddings; }

 private:
  struct Mlp {
    Linear gate, up, down;
  };
  struct Layer {
    tilejit::Array attention_norm, mlp_norm;
    Linear qkv, output;
    std::optional<tilejit::Array> q_norm, k_norm, sinks;
    std::variant<Mlp, Experts> mlp;
    int window;
    tilejit::TensorView k_cache, v_cache;
  };
  struct Weights {
    tilejit::Array embeddings, final_norm;
    Linear head;
    std::vector<Layer> layers;
  };

  Weights load_weights(Checkpoint checkpoint) const;
  Layer load_layer(Checkpoint& checkpoint, int index) const;
  /// So many heads of each of the first rows of `matrix`, from the head `first` on.
  tilejit::TensorView heads_of(const tilejit::TensorView& matrix, int rows, int first, int count) const;
  tilejit::kernels::PlanAttentionArguments plan_arguments(const Batch& batch) const;
  void attend(const Layer& layer, const Batch& batch, const tilejit::TensorView& plan, tilejit::Stream stream) const;
  /// Adds the output projection and the MLP to `x`. Gives its rows after `next_norm`.
  tilejit::TensorView finish_layer(const Layer& layer, const tilejit::TensorView& attended,
                                   const tilejit::TensorView& x, const tilejit::Array& next_norm,
                                   tilejit::Stream stream) const;

  const Config& config_;
  const tilejit::Array cache_;  ///< [layers * 2, pages, page size, KV heads, head size]
  const Weights weights_;
  const tilejit::Array cos_sin_;
  const tilejit::Array normed_, last_x_;
  const tilejit::Array scratch_;  ///< Attention and the MLP take turns with it.
  const tilejit::TensorView qkv_, attended_;
  const tilejit::TensorView inner_;  ///< The MLP's hidden values, or the router's logits.
};

}  // namespace engine
