#include "attention/contiguous_batch.hpp"

namespace tilejit::kernels {
namespace {

T::Tensor declare_heads(std::string_view name, const T::Extents& shape, DType dtype) {
  return {name, shape, dtype, {.exclusive = true}};
}

std::optional<T::Tensor> declare_bounds(std::string_view name, bool packed) {
  return packed ? std::optional(T::Tensor(name, {T::dynamic("batch + 1")}, T::i32)) : std::nullopt;
}

T::Extents blocks_of(const ContiguousShape& shape, int heads, int side) {
  if (shape.packed) return {shape.batch, heads, T::dynamic("query blocks"), T::dynamic("key blocks")};
  return {shape.batch, heads, T::ceildiv(shape.queries, side), T::ceildiv(shape.keys, side)};
}

/// A mask of elements takes no block mask from the caller.
Visibility as_given(const ContiguousParameters& parameters) {
  Visibility visibility = parameters.visibility;
  if (parameters.mask_heads > 0) visibility.mask_block = 0;
  return visibility;
}

}  // namespace

CoarseMask::CoarseMask(const ContiguousParameters& parameters, const ContiguousShape& shape,
                       const std::optional<T::Tensor>& blocks, const std::optional<T::Tensor>& elements)
    : side_(parameters.visibility.mask_block),
      shared_by_heads_(parameters.mask_heads == 1),
      elements_(elements),
      blocks_(blocks) {
  if (!elements) return;
  const int heads = parameters.mask_heads;
  const T::Buffer& summary = blocks_.emplace(T::alloc_global(blocks_of(shape, heads, side_), T::i32, "mask_blocks"));
  for (auto [column, row, plane] : T::Kernel(T::ceildiv(shape.keys, side_), T::ceildiv(shape.queries, side_),
                                             shape.batch * heads, {.threads = 256, .order = T::BlockOrder::linear})) {
    const auto shown = T::alloc_fragment({side_, side_}, T::i32, "shown");
    const auto in_rows = T::alloc_fragment({side_}, T::i32, "in_rows"), count = T::alloc_fragment({1}, T::i32, "count");
    T::copy((*elements)(plane / heads, plane % heads, row * side_, column * side_), shown);
    T::reduce_sum(shown, in_rows);
    T::reduce_sum(in_rows, count);
    const auto size = T::min(shape.queries - row * side_, side_) * T::min(shape.keys - column * side_, side_);
    summary(plane / heads, plane % heads, row, column) =
        T::select(count(0) == 0, none, T::select(count(0) == size, all, some));
  }
}

void CoarseMask::unless_hidden(const T::Expr& batch, const T::Expr& head, const T::Expr& query, const T::Expr& key,
                               const std::function<void(const T::Expr&)>& body) const {
  if (!blocks_) return body(false);
  const T::Expr state = (*blocks_)(batch, head_of(head), query / side_, key / side_);
  T::If(state != none, [&] { body(elements_ ? state == some : T::Expr(false)); });
}

ContiguousBatch::ContiguousBatch(const ContiguousParameters& parameters, bool has_log_sum_exp,
                                 const MakeAttentionRules& make_rules)
    : shape{parameters.packed},
      q(declare_heads("q", shape.of_heads(parameters.heads.count, shape.queries, parameters.heads.size),
                      parameters.heads.dtype)),
      k(declare_heads("k", shape.of_heads(parameters.heads.key_count, shape.keys, parameters.heads.size),
                      parameters.heads.kv_dtype)),
      v(declare_heads("v", shape.of_heads(parameters.heads.key_count, shape.keys, parameters.heads.value_size),
                      parameters.heads.kv_dtype)),
      out(declare_heads("out", shape.of_heads(parameters.heads.count, shape.queries, parameters.heads.value_size),
                        parameters.heads.dtype)),
      log_sum_exp(tensor_if(has_log_sum_exp, "log_sum_exp", shape.of_queries(parameters.heads.count), T::f32)),
      query_starts(declare_bounds("query_starts", shape.packed)),
      key_starts(declare_bounds("key_starts", shape.packed)),
      lengths(tensor_if(parameters.lengths, "lengths", {shape.batch}, T::i32)),
      mask(tensor_if(parameters.mask_heads > 0, "mask", {shape.batch, parameters.mask_heads, shape.queries, shape.keys},
                     T::boolean)),
      inputs(
          parameters.heads, as_given(parameters), shape.batch,
          [&] { return blocks_of(shape, parameters.heads.count, parameters.visibility.mask_block); }, make_rules),
      coarse(parameters, shape, inputs.block_mask, mask) {}

}  // namespace tilejit::kernels
