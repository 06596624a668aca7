#include "model.hpp"

#include <algorithm>
#include <tilejit/kernels/rotary.hpp>
#include <tilejit/kernels/rows.hpp>

#include "kernels.hpp"

namespace engine {

namespace ready = tilejit::kernels;

namespace {

int query_columns(const Config& config) { return config.heads * config.head_size; }
int qkv_columns(const Config& config) { return query_columns(config) + 2 * config.key_heads * config.head_size; }

/// Of 16 bits. A router's logit takes two.
int scratch_columns(const Config& config) {
  return std::max(qkv_columns(config) + query_columns(config), config.experts > 0 ? 2 * config.experts : config.width);
}

tilejit::TensorView matrix_in(const tilejit::Array& memory, std::int64_t offset, int columns, tilejit::DType dtype) {
  return memory.part(offset, dtype, {memory.shape()[0], columns}, {columns, 1});
}

}  // namespace

Model::Model(const std::filesystem::path& folder, const Config& config, tilejit::Device device, int most_rows,
             int most_sequences, int context, int pages)
    : config_(config),
      cache_(device.empty({2 * config.windows.size(), pages, page_size, config.key_heads, config.head_size},
                          config.dtype)),
      weights_(load_weights({folder, device})),
      cos_sin_(device.upload(config.rope.table(context), {context, config.head_size}, tilejit::DType::f32)),
      normed_(device.empty({most_rows, config.hidden}, config.dtype)),
      last_x_(device.empty({most_sequences, config.hidden}, config.dtype)),
      scratch_(device.empty({most_rows, scratch_columns(config)}, config.dtype)),
      qkv_(matrix_in(scratch_, 0, qkv_columns(config), config.dtype)),
      attended_(matrix_in(scratch_, qkv_.size() * size_of(config.dtype), query_columns(config), config.dtype)),
      inner_(config.experts > 0 ? matrix_in(scratch_, 0, config.experts, tilejit::DType::f32)
                                : matrix_in(scratch_, 0, config.width, config.dtype)) {
  device.synchronize();  // The weights are constant from here on.
}

Model::Weights Model::load_weights(Checkpoint checkpoint) const {
  const tilejit::Array embeddings =
      checkpoint.load("model.embed_tokens.weight", {config_.vocabulary, config_.hidden}, config_.dtype);
  Weights weights{embeddings, checkpoint.load("model.norm.weight", {config_.hidden}, config_.dtype),
                  config_.ties_embeddings && !checkpoint.has("lm_head.weight")
                      ? Linear{embeddings}
                      : Linear::load(checkpoint, config_, {{"lm_head", config_.vocabulary}}, config_.hidden, false)};
  const int count = static_cast<int>(config_.windows.size());
  for (int index = 0; index < count; ++index) {
    fmt::print(stderr, "Loading layer {} of {}{}", index + 1, count, index + 1 < count ? '\r' : '\n');
    weights.layers.push_back(load_layer(checkpoint, index));
  }
  checkpoint.refuse_rest();
  return weights;
}

Model::Layer Model::load_layer(Checkpoint& checkpoint, int index) const {
  const std::string stem = fmt::format("model.layers.{}.", index), attention = stem + "self_attn.";
  const int hidden = config_.hidden, queries = query_columns(config_), keys = config_.key_heads * config_.head_size;
  const auto vector = [&](const std::string& name, int size) { return checkpoint.load(name, {size}, config_.dtype); };
  const auto vector_if = [&](bool is_there, const std::string& name, int size) {
    return is_there ? std::optional(vector(attention + name, size)) : std::nullopt;
  };
  const auto of_mlp = [&](const std::string& name, int outputs, int inputs) {
    return Linear::load(checkpoint, config_, {{stem + "mlp." + name, outputs}}, inputs, config_.has_mlp_bias);
  };
  const auto cache = [&](int half) {
    const tilejit::Dims &shape = cache_.shape(), &strides = cache_.strides();
    return cache_.part((2 * index + half) * strides[0] * size_of(config_.dtype), config_.dtype,
                       {shape[1], shape[2], shape[3], shape[4]}, {strides[1], strides[2], strides[3], strides[4]});
  };
  const auto dense_mlp = [&] {
    // One GEMM takes both, and reorders its inputs once.
    const std::string gate_order = stem + "mlp.gate_proj.g_idx", up_order = stem + "mlp.up_proj.g_idx";
    if (checkpoint.has(gate_order) && checkpoint.has(up_order) &&
        !std::ranges::equal(checkpoint.peek(gate_order).bytes, checkpoint.peek(up_order).bytes)) {
      fail("{} must be the same as {}.", up_order, gate_order);
    }
    Mlp mlp{of_mlp("gate_proj", config_.width, hidden), of_mlp("up_proj", config_.width, hidden),
            of_mlp("down_proj", hidden, config_.width)};
    const ready::Quantization &gate = mlp.gate.quantization, &up = mlp.up.quantization;
    if (gate.format != up.format || gate.scale_dtype != up.scale_dtype)
      fail("{}mlp's gate_proj and up_proj must have one format, and scales of one dtype.", stem);
    return mlp;
  };
  using AnyMlp = decltype(Layer::mlp);
  return {
      .attention_norm = vector(stem + "input_layernorm.weight", hidden),
      .mlp_norm = vector(stem + "post_attention_layernorm.weight", hidden),
      .qkv = Linear::load(checkpoint, config_,
                          {{attention + "q_proj", queries}, {attention + "k_proj", keys}, {attention + "v_proj", keys}},
                          hidden, config_.has_attention_bias),
      .output =
          Linear::load(checkpoint, config_, {{attention + "o_proj", hidden}}, queries, config_.has_attention_bias),
      .q_norm = vector_if(config_.has_qk_norm, "q_norm.weight", config_.head_size),
      .k_norm = vector_if(config_.has_qk_norm, "k_norm.weight", config_.head_size),
      .sinks = vector_if(config_.has_sinks, "sinks", config_.heads),
      .mlp = config_.experts > 0 ? AnyMlp(Experts::load(checkpoint, config_, stem + "mlp")) : dense_mlp(),
      .window = config_.windows[index],
      .k_cache = cache(0),
      .v_cache = cache(1)};
}

tilejit::TensorView Model::heads_of(const tilejit::TensorView& matrix, int rows, int first, int count) const {
  const int size = config_.head_size;
  return matrix.part(first * size * size_of(config_.dtype), config_.dtype, {rows, count, size},
                     {matrix.strides()[0], size, 1});
}

ready::PlanAttentionArguments Model::plan_arguments(const Batch& batch) const {
  const Layer& any = weights_.layers.front();
  return {heads_of(qkv_, static_cast<int>(batch.x.shape()[0]), 0, config_.heads),
          any.k_cache,
          any.v_cache,
          batch.block_table,
          batch.lengths,
          batch.query_starts};
}

tilejit::Array Model::allocate_plan(const Batch& batch) const {
  return batch.x.device().empty(ready::PlanAttention::output_shape(plan_arguments(batch)), tilejit::DType::i32);
}

tilejit::TensorView Model::run_layers(const Batch& batch, const tilejit::TensorView& plan,
                                      tilejit::Stream stream) const {
  ready::PlanAttentionArguments planning = plan_arguments(batch);
  planning.plan = plan;
  ready::PlanAttention()(planning, {}, stream);

  const int rows = static_cast<int>(batch.x.shape()[0]);
  const std::vector<Layer>& layers = weights_.layers;
  const tilejit::TensorView normed = first_rows(normed_, rows), attended = first_rows(attended_, rows);
  ready::RmsNorm()({batch.x, normed, layers.front().attention_norm}, {config_.eps}, stream);
  for (auto layer = layers.begin(); layer != layers.end(); ++layer) {
    layer->qkv.apply(normed, first_rows(qkv_, rows), stream);
    attend(*layer, batch, plan, stream);
    if (layer + 1 != layers.end()) finish_layer(*layer, attended, batch.x, layer[1].attention_norm, stream);
  }
  if (!batch.query_starts) return finish_layer(layers.back(), attended, batch.x, weights_.final_norm, stream);

  // The cache is complete, and only each sequence's last row is sampled from.
  const auto last_rows = [&](const tilejit::TensorView& all, const tilejit::Array& memory) {
    const int columns = static_cast<int>(all.shape()[1]);
    tilejit::TensorView last =
        first_rows(matrix_in(memory, 0, columns, config_.dtype), static_cast<int>(batch.lengths.size()));
    own_kernels().last_rows(config_.dtype, columns).on(stream)(all, *batch.query_starts, last);
    return last;
  };
  return finish_layer(layers.back(), last_rows(attended, scratch_), last_rows(batch.x, last_x_), weights_.final_norm,
                      stream);
}

tilejit::TensorView Model::finish_layer(const Layer& layer, const tilejit::TensorView& attended,
                                        const tilejit::TensorView& x, const tilejit::Array& next_norm,
                                        tilejit::Stream stream) const {
  const int rows = static_cast<int>(x.shape()[0]);
  tilejit::TensorView normed = first_rows(normed_, rows), inner = first_rows(inner_, rows);
  // The GEMM that adds to the residual stream also writes the next step's input.
  const auto add_and_normalize = [&](const Linear& linear, const tilejit::TensorView& input,
                                     const tilejit::Array& norm) {
    ready::GemmArguments arguments = linear.arguments(input, x);
    std::tie(arguments.residual, arguments.normed, arguments.norm_weight) = std::tie(x, normed, norm);
    linear.launch(arguments, stream, config_.eps);
  };
  add_and_normalize(layer.output, attended, layer.mlp_norm);
  if (const auto* mlp = std::get_if<Mlp>(&layer.mlp)) {
    ready::GemmArguments swiglu = mlp->gate.arguments(normed, inner);
    std::tie(swiglu.up, swiglu.up_bias) = std::tie(mlp->up.weight, mlp->up.bias);
    mlp->gate.launch(swiglu, stream);
    add_and_normalize(mlp->down, inner, next_norm);
  } else {
    std::get<Experts>(layer.mlp).apply(normed, inner, x, stream);
    ready::RmsNorm()({x, normed, next_norm}, {config_.eps}, stream);
  }
  return normed;
}

void Model::attend(const Layer& layer, const Batch& batch, const tilejit::TensorView& plan,
                   tilejit::Stream stream) const {
  const int rows = static_cast<int>(batch.x.shape()[0]), heads = config_.heads, key_heads = config_.key_heads;
  const tilejit::TensorView q = heads_of(qkv_, rows, 0, heads);
  ready::RotateAndAppend()({.q = q,
                            .k = heads_of(qkv_, rows, heads, key_heads),
                            .cos_sin = cos_sin_,
                            .positions = batch.positions,
                            .slots = batch.slots,
                            .k_cache = layer.k_cache,
                            .v = heads_of(qkv_, rows, heads + key_heads, key_heads),
                            .v_cache = layer.v_cache,
                            .q_norm = layer.q_norm,
                            .k_norm = layer.k_norm},
                           {.eps = config_.eps}, stream);
  ready::PagedAttention()({.q = q,
                           .k = layer.k_cache,
                           .v = layer.v_cache,
                           .block_table = batch.block_table,
                           .lengths = batch.lengths,
                           .out = heads_of(attended_, rows, 0, heads),
                           .query_starts = batch.query_starts,
                           .sinks = layer.sinks,
                           .plan = plan},
                          {.window = layer.window}, stream);
}

void Model::find_logits(const tilejit::TensorView& x, const tilejit::TensorView& logits, tilejit::Stream stream) const {
  weights_.head.apply(x, logits, stream);
}

}  // namespace engine
