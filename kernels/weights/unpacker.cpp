#include "weights/unpacker.hpp"

#include <cmath>

#include "unswizzled.hpp"
#include "weights/arrangement.hpp"

namespace tilejit::kernels {
namespace {

std::optional<Batched> declare_section(const std::optional<PackedSection>& section, const std::string& weight,
                                       const Batched::Batch& batch, T::TensorOptions options) {
  if (!section) return std::nullopt;
  std::vector<T::Expr> shape;
  for (const std::int64_t extent : section->shape) shape.emplace_back(static_cast<int>(extent));
  return Batched(weight + "_" + std::string(section->name), batch, shape, section->dtype, options);
}

class Unpacker {
 public:
  Unpacker(const PackedForm& form, const std::vector<const PackedWeight*>& weights, const WeightStep& step)
      : form_(form), weights_(weights), step_(step) {}

  T::Tile unpack() const {
    // All the loads come first, so that they share a ring.
    const T::Tile codes = load_codes();
    const std::vector<T::Tile> scales = load_groups(&PackedWeight::scales, form_.scale_rows, "scales_tile");
    const std::vector<T::Tile> zeros = load_groups(&PackedWeight::zeros, 1, "zeros_tile");
    const T::Tile words = words_of(codes);
    const auto factors =
        for_each_row(scales, form_.scale_rows, "factors", [&](const T::Expr& scale) { return factor_of(scale); });
    const auto middles = for_each_row(zeros, 1, "middles", [&](const T::Expr& zero) {
      return T::cast(form_.bits == 4 ? T::i32 : step_.dtype, zero);
    });

    const T::Tile operand = T::alloc_fragment({all_rows_, depth_}, step_.dtype, "weights");
    for (auto [n, k] : T::Parallel(all_rows_, depth_)) {
      const auto group = k / std::min(form_.group, depth_);
      const auto word = words(k / form_.block_depth(), n / form_.block_rows, arrangement_.word_of(n, k));
      const auto value = decoded(word, arrangement_.pair_of(n, k), k % 2,
                                 middles ? std::optional<T::Expr>((*middles)(n, group)) : std::nullopt);
      operand(n, k) = factors ? value * (*factors)(n, group) : value;
    }
    return operand;
  }

 private:
  T::Tile load_codes() const {
    const int blocks = step_.rows / form_.block_rows, deep = step_.depth / form_.block_depth();
    T::Tile tile =
        alloc_unswizzled({deep, all_rows_ / step_.slices / form_.block_rows, form_.block_words}, T::u32, "codes_tile");
    int first = 0;
    for (const PackedWeight* weight : weights_) {
      T::copy(weight->codes(step_.matrix, T::slice(step_.number * deep, deep),
                            T::slice(step_.first_row / form_.block_rows, blocks), T::all),
              tile(T::all, T::slice(first, blocks), T::all), {.read_once = step_.read_once});
      first += blocks;
    }
    return tile;
  }

  /// A tile for each weight, if they have this section.
  std::vector<T::Tile> load_groups(const std::optional<Batched> PackedWeight::*section, int rows_sharing,
                                   std::string_view name) const {
    const int span = form_.span(), spans = std::max(step_.depth / span, 1), groups = form_.groups_in_span();
    const auto first_span = span >= form_.k      ? T::Expr(0)
                            : span > step_.depth ? step_.number / (span / step_.depth)
                                                 : step_.number * spans;
    const int columns = step_.rows / rows_sharing * groups;
    std::vector<T::Tile> tiles;
    for (const PackedWeight* weight : weights_) {
      if (!(weight->*section)) break;
      const Batched& from = *(weight->*section);
      tiles.push_back(alloc_unswizzled({spans, columns}, from.dtype(), name));
      T::copy(
          from(step_.matrix, T::slice(first_span, spans), T::slice(step_.first_row / step_.rows * columns, columns)),
          tiles.back(), {.read_once = step_.read_once});
    }
    return tiles;
  }

  T::Tile words_of(const T::Tile& codes) const {
    const int deep = depth_ / form_.block_depth(), blocks = codes.shape()[1];
    const std::vector<int> shape{deep, blocks * step_.slices, form_.block_words};
    T::Tile words = T::alloc_fragment(shape, T::u32, "words");
    T::annotate_layout(words, {.threads = {{32, 2, 4}, {step_.warps, 1, 1}},
                               .registers = {{4, 2, 1}, {shape[1] / step_.warps, 1, step_.warps}, {shape[0], 0, 1}}});
    for (auto [k, band, word] : T::Parallel(shape[0], shape[1], shape[2]))
      words(k, band, word) = codes(band / blocks * deep + k, band % blocks, word);
    return words;
  }

  /// [rows, groups], in the threads that need each.
  std::optional<T::Tile> for_each_row(const std::vector<T::Tile>& tiles, int rows_sharing, std::string_view name,
                                      const std::function<T::Expr(const T::Expr&)>& convert) const {
    if (tiles.empty()) return std::nullopt;
    const int in_span = form_.groups_in_span(), groups = std::max(depth_ / form_.group, 1), band = 16 * step_.warps;
    T::Tile values = T::alloc_fragment({all_rows_, groups}, convert(T::cast(tiles[0].dtype(), 0)).dtype(), name);
    T::annotate_layout(values, {.threads = {{4, T::replicated}, {8, 0, 1}, {step_.warps, 0, 16}},
                                .registers = {{groups, 1, 1}, {2, 0, 8}, {all_rows_ / band, 0, band}}});
    int first = 0;
    for (const T::Tile& tile : tiles) {
      for (auto [n, own] : T::Parallel(step_.rows * step_.slices, groups)) {
        const auto group =
            form_.group >= std::min(step_.depth, form_.k) ? T::Expr(0) : n / step_.rows * depth_ / form_.group + own;
        values(n + first, own) =
            convert(tile(group / in_span, n % step_.rows / rows_sharing * in_span + group % in_span));
      }
      first += step_.rows;
    }
    return values;
  }

  /// Whether bytes are scaled in f32. They then get there from the top of a word, since converting an i8 is slow.
  bool is_widened() const {
    return form_.kind == CodeKind::integer && form_.bits == 8 && !form_.zeros && form_.scales &&
           form_.scales->dtype != step_.dtype;
  }

  T::Expr factor_of(const T::Expr& scale) const {
    if (form_.kind != CodeKind::e2m1) return is_widened() ? scale * 0x1p-24F : scale;
    const bool is_exponent = scale.dtype() == T::u8;
    if (is_exponent && step_.dtype == T::bf16)
      return T::reinterpret(T::bf16, T::cast(T::u16, (scale + Arrangement::e2m1_bias(T::bf16)) << 7));
    const auto value = is_exponent ? T::reinterpret(T::f32, scale << 23) : scale;
    return T::cast(step_.dtype, value * std::ldexp(1.0F, Arrangement::e2m1_bias(step_.dtype) -
                                                             (is_exponent ? 0 : form_.nvfp4_headroom)));
  }

  T::Expr decoded(const T::Expr& word, const T::Expr& pair, const T::Expr& half,
                  const std::optional<T::Expr>& middle) const {
    if (form_.kind == CodeKind::e2m1) return Arrangement::small_e2m1(word, pair, half, step_.dtype);
    const auto field = arrangement_.field(word, pair, half);
    if (form_.kind == CodeKind::e4m3) return T::reinterpret(T::e4m3, T::cast(T::u8, field));
    if (form_.bits == 4) return T::cast(T::i32, field & 15) - (middle ? *middle & 15 : T::Expr(8));
    if (is_widened()) return T::cast(T::i32, field << 24);
    const auto code = T::cast(T::i8, field);
    return middle ? T::cast(step_.dtype, T::cast(step_.dtype, code) - *middle) : code;
  }

  const PackedForm& form_;
  const std::vector<const PackedWeight*>& weights_;
  const WeightStep& step_;
  const Arrangement arrangement_{form_};
  const int all_rows_ = step_.rows * step_.slices * static_cast<int>(weights_.size());
  const int depth_ = step_.depth / step_.slices;
};

}  // namespace

PackedWeight::PackedWeight(const PackedForm& form, const std::string& name, const Batched::Batch& batch,
                           T::TensorOptions options)
    : codes(declare_section(form.codes, name, batch, options).value()),
      scales(declare_section(form.scales, name, batch, options)),
      zeros(declare_section(form.zeros, name, batch, options)),
      row_scales(declare_section(form.row_scales, name, batch, options)),
      order(declare_section(form.order, name, batch, options)) {}

T::Tile unpack_weights(const PackedForm& form, const std::vector<const PackedWeight*>& weights,
                       const WeightStep& step) {
  return Unpacker(form, weights, step).unpack();
}

}  // namespace tilejit::kernels
