#pragma once
#include <algorithm>
#include <limits>
#include <numbers>
#include <tilejit/blocks/checks.hpp>

namespace tilejit::blocks {

/// softmax(scale * scores) along rows that arrive a tile at a time. It lives inside a kernel.
///
///   const OnlineSoftmax softmax(rows, scale);
///   for (...) { gemm(q, k, scores); softmax.update(scores); copy(scores, p); softmax.rescale(out); gemm(p, v, out); }
///   softmax.normalize(out);
///
/// A masked score is -inf, and any tile or row may be wholly masked. Finite scores may have any magnitude.
class OnlineSoftmax {
 public:
  /// The top of a row that has seen no score. It is finite, so that subtracting it from -inf gives no NaN.
  static constexpr float no_top = std::numeric_limits<float>::lowest();

  explicit OnlineSoftmax(int rows, float scale = 1, detail::Location where = detail::Location::current())
      : top(lang::alloc_fragment({rows}, lang::f32, "top", where)),
        total(lang::alloc_fragment({rows}, lang::f32, "total", where)),
        factor_(lang::alloc_fragment({rows}, lang::f32, "rescale", where)),
        rows_(rows),
        scale_(scale) {
    detail::require(
        scale > 0 && scale <= -no_top,
        "OnlineSoftmax: the scale is " + std::to_string(scale) +
            ", but must be positive and finite. Multiply the scores by any other factor before masking them.",
        where);
    lang::clear(total, where);
    lang::fill(top, {no_top, where});
  }

  /// Takes in an f32 tile of scores, and leaves in it their weights, exp(scale * (score - top)).
  void update(const lang::Tile& scores, detail::Location where = detail::Location::current()) const {
    const int columns = columns_of(scores, "update", where);
    detail::require(scores.dtype() == lang::f32,
                    "OnlineSoftmax::update: the scores must be f32; copy them to such a tile.", where);
    const float to_base_2 = std::min(scale_ * std::numbers::log2e_v<float>, -no_top);
    const auto tile_top = lang::alloc_fragment({rows_}, lang::f32, "tile_top", where);
    lang::reduce_max(scores, tile_top, {}, where);
    for (auto i : lang::Parallel(rows_)) {
      const auto old_top = top(i);
      top(i) = lang::max(old_top, tile_top(i));
      factor_(i) = lang::exp2((old_top - top(i)) * to_base_2);
      total(i) *= factor_(i);
    }
    for (auto [i, j] : lang::Parallel(rows_, columns)) {
      scores(i, j) = lang::exp2(scores(i, j) * to_base_2 - top(i) * to_base_2);
    }
    lang::reduce_sum(scores, total, {.clear = false}, where);
  }

  /// Brings sums of earlier weights to the new tops. Call it once after each `update`, before adding to them.
  void rescale(const lang::Tile& sums, detail::Location where = detail::Location::current()) const {
    multiply(sums, columns_of(sums, "rescale", where));
  }

  /// What `rescale` multiplies a row by, for sums that another role holds.
  lang::Expr decay(const lang::Expr& row) const { return factor_(row); }

  /// After the last tile: divides sums of weights by their totals. A wholly masked row gets zeros.
  void normalize(const lang::Tile& sums, detail::Location where = detail::Location::current()) const {
    const int columns = columns_of(sums, "normalize", where);
    for (auto i : lang::Parallel(rows_)) factor_(i) = share_of(total(i));
    multiply(sums, columns);
  }

  /// log(sum(exp(scale * score))) so far, which is -inf for a wholly masked row.
  lang::Expr log_sum_exp(const lang::Expr& row) const { return lang::log(total(row)) + top(row) * scale_; }

  /// 1 / total, or 0 for a wholly masked row.
  static lang::Expr share_of(const lang::Expr& total) { return lang::select(total == 0, 0, 1 / total); }

  float scale() const { return scale_; }

  const lang::Tile top;    ///< Each row's largest score so far, unscaled.
  const lang::Tile total;  ///< The sum of its weights.

 private:
  int columns_of(const lang::Tile& tile, const std::string& call, detail::Location where) const {
    detail::require(tile.rank() == 2 && tile.shape()[0] == rows_,
                    "OnlineSoftmax::" + call + ": the tile is " + detail::shape_text(tile) +
                        ", but must be a matrix with the softmax's " + std::to_string(rows_) + " rows.",
                    where);
    return tile.shape()[1];
  }

  void multiply(const lang::Tile& sums, int columns) const {
    for (auto [i, j] : lang::Parallel(rows_, columns)) sums(i, j) *= factor_(i);
  }

  lang::Tile factor_;
  int rows_;
  float scale_;
};

}  // namespace tilejit::blocks
