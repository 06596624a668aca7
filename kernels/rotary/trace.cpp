#include "rotary/trace.hpp"

#include <cmath>

#include "tensor_if.hpp"

namespace tilejit::kernels {
namespace {

/// A block takes a few heads of one token: of its queries, its keys or its values.
class Rotation {
 public:
  explicit Rotation(const RotateAndAppendParameters& parameters) : parameters_(parameters) {}

  void trace() const {
    const int q_parts = T::ceildiv(parameters_.heads, together_), k_parts = T::ceildiv(key_heads_, together_);
    const T::KernelOptions options{.threads = threads, .order = T::BlockOrder::linear, .early_start = true};
    for (auto [part, token] : T::Kernel(q_parts + (v_ ? 2 : 1) * k_parts, tokens_, options)) {
      const T::Expr slot = slots_ ? T::Expr((*slots_)(token)) : T::Expr(0);
      const T::Expr position = positions_(token);
      T::expect(slot < 0 || parameters_.rotary_size == 0 || (position >= 0 && position < table_rows_),
                "cos_sin has no row for a position (token, position, rows)", token, position, table_rows_);
      const auto for_parts = [&, part = part](int first, int count, const std::function<void(const T::Expr&)>& body) {
        T::If(part >= first && part < first + count, [&] { body((part - first) * together_); });
      };
      for_parts(0, q_parts, [&, token = token](const T::Expr& head) { rotate(q_, q_norm_, token, head); });
      for_parts(q_parts, k_parts, [&, token = token](const T::Expr& head) {
        const T::Tile keys = rotate(k_, k_norm_, token, head);
        if (k_cache_) append(keys, *k_cache_, k_scale_, slot, head);
      });
      if (v_) {
        for_parts(q_parts + k_parts, k_parts, [&, token = token](const T::Expr& head) {
          const auto values = T::alloc_fragment({together_, parameters_.value_size}, parameters_.dtype, "values");
          T::copy((*v_)(token, head, 0), values);
          append(values, *v_cache_, v_scale_, slot, head);
        });
      }
    }
  }

 private:
  static constexpr int threads = 128;

  /// In place. Gives what it stored.
  T::Tile rotate(const T::Tensor& heads, const std::optional<T::Tensor>& norm, const T::Expr& token,
                 const T::Expr& first_head) const {
    const int size = parameters_.head_size, start = parameters_.rotary_start, pairs = parameters_.rotary_size / 2;
    const T::Expr position = positions_(token);
    const auto x = T::alloc_fragment({together_, size}, T::f32, "x");
    T::copy(heads(token, first_head, 0), x);
    if (norm) normalize(x, *norm);
    // Where the rotation is partial, the two of a pair may lie with any threads.
    const auto points = T::alloc_shared({together_, size}, T::f32, "points");
    T::copy(x, points);
    if (pairs > 0) {
      for (auto [i, pair] : T::Parallel(together_, pairs)) {
        const auto first = start + (parameters_.interleaved ? 2 * pair : pair);
        const auto second = first + (parameters_.interleaved ? 1 : pairs);
        const T::Expr a = points(i, first), b = points(i, second);
        const T::Expr cos = cos_sin_(position, pair),
                      sin = (parameters_.inverse ? -1 : 1) * cos_sin_(position, pairs + pair);
        points(i, first) = a * cos - b * sin;
        points(i, second) = a * sin + b * cos;
      }
    }
    T::Tile rotated = T::alloc_fragment({together_, size}, parameters_.dtype, "rotated");
    T::copy(points, rotated);
    T::copy(rotated, heads(token, first_head, 0), {.tma = false});
    return rotated;
  }

  void normalize(const T::Tile& x, const T::Tensor& weight) const {
    const int size = parameters_.head_size;
    const auto scaled = T::alloc_fragment({together_, size}, T::f32, "scaled");
    const auto peak = T::alloc_fragment({together_}, T::f32, "peak"),
               sum = T::alloc_fragment({together_}, T::f32, "sum");
    // Dividing large heads by their peak keeps the squares finite.
    T::reduce_absmax(x, peak);
    for (auto i : T::Parallel(together_)) peak(i) = 1 / T::max(peak(i), 1);
    for (auto [i, j] : T::Parallel(together_, size)) {
      x(i, j) *= peak(i);
      scaled(i, j) = x(i, j) * x(i, j);
    }
    T::reduce_sum(scaled, sum);
    for (auto i : T::Parallel(together_)) sum(i) = T::rsqrt(sum(i) / size + *eps_ * peak(i) * peak(i));
    for (auto [i, j] : T::Parallel(together_, size)) x(i, j) *= sum(i) * (weight(j) + *norm_offset_);
  }

  void append(const T::Tile& rows, const T::Tensor& cache, const std::optional<T::Tensor>& scale, const T::Expr& slot,
              const T::Expr& first_head) const {
    const auto page = T::floordiv(slot, parameters_.page_size), pages = T::dynamic("pages");
    T::expect(page < pages, "a slot lies outside k_cache (slot, pages)", slot, pages);
    for (auto [i, j] : T::Parallel(together_, rows.shape()[1])) {
      cache(page, T::floormod(slot, parameters_.page_size), first_head + i, j) =
          scale ? rows(i, j) / (*scale)(first_head + i) : T::Expr(rows(i, j));
    }
  }

  std::optional<T::Tensor> declare_cache(bool is_given, std::string_view name, int size) const {
    if (!is_given) return std::nullopt;
    return T::Tensor(name, {T::dynamic("pages"), parameters_.page_size, key_heads_, size}, parameters_.kv_dtype,
                     {.exclusive = true});
  }
  std::optional<T::Scalar> declare_for_norm(std::string_view name) const {
    return parameters_.norm ? std::optional(T::Scalar(name, T::f32)) : std::nullopt;
  }

  const RotateAndAppendParameters& parameters_;
  const int key_heads_ = parameters_.key_heads;
  const int together_ = parameters_.head_size <= 64 ? 16 : parameters_.head_size <= 256 ? 8 : 4;
  const T::Expr tokens_ = T::dynamic("tokens"), table_rows_ = T::dynamic("table rows");

  const T::Tensor q_{"q", {tokens_, parameters_.heads, parameters_.head_size}, parameters_.dtype, {.exclusive = true}};
  const T::Tensor k_{"k", {tokens_, key_heads_, parameters_.head_size}, parameters_.dtype, {.exclusive = true}};
  const T::Tensor cos_sin_{
      "cos_sin", {table_rows_, parameters_.rotary_size}, parameters_.table_dtype, {.outside = NAN}};
  const T::Tensor positions_{"positions", {tokens_}, parameters_.position_dtype};
  const std::optional<T::Tensor> slots_ =
      tensor_if(parameters_.appends_keys(), "slots", {tokens_}, parameters_.slot_dtype);
  const std::optional<T::Tensor> k_cache_ = declare_cache(parameters_.appends_keys(), "k_cache", parameters_.head_size);
  const std::optional<T::Tensor> v_ =
      tensor_if(parameters_.appends_values(), "v", {tokens_, key_heads_, parameters_.value_size}, parameters_.dtype);
  const std::optional<T::Tensor> v_cache_ = declare_cache(v_.has_value(), "v_cache", parameters_.value_size);
  const std::optional<T::Tensor> k_scale_ = tensor_if(parameters_.is_quantized(), "k_scale", {key_heads_}, T::f32),
                                 v_scale_ = tensor_if(k_scale_ && v_, "v_scale", {key_heads_}, T::f32);
  const std::optional<T::Tensor> q_norm_ = tensor_if(parameters_.norm, "q_norm", {parameters_.head_size},
                                                     parameters_.norm_dtype),
                                 k_norm_ = tensor_if(parameters_.norm, "k_norm", {parameters_.head_size},
                                                     parameters_.norm_dtype);
  const std::optional<T::Scalar> eps_ = declare_for_norm("eps"), norm_offset_ = declare_for_norm("norm_offset");
};

}  // namespace

void trace(const RotateAndAppendParameters& parameters) { Rotation(parameters).trace(); }

}  // namespace tilejit::kernels
