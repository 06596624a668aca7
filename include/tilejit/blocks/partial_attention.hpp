#pragma once
#include <tilejit/blocks/online_softmax.hpp>

namespace tilejit::blocks {

/// All may be dynamic but the head size.
struct SplitAttentionShape {
  lang::Expr batch;
  lang::Expr rows;  ///< The queries of one sequence; in decoding, its heads.
  int head_size;
  lang::Expr splits;
};

/// A workspace for results that each cover a share of the keys. It is made outside any kernel. One kernel stores them,
/// and a later one merges any run of them in a fixed order.
class PartialAttention {
 public:
  static constexpr int merge_threads = 128;

  /// Some columns of one row.
  struct Run {
    lang::Expr batch, row;
    lang::Expr first_split, splits;
    lang::Expr first_column;
    int width;  ///< A multiple of 32.
  };
  struct Merged {
    lang::Tile out;
    lang::Expr log_sum_exp;
  };

  explicit PartialAttention(const SplitAttentionShape& shape, detail::Location where = detail::Location::current())
      : outs_(lang::alloc_global({shape.batch, shape.rows, shape.splits, shape.head_size}, lang::f32, "partial_outs",
                                 where)),
        sums_(lang::alloc_global({shape.batch, shape.rows, 2, lang::ceildiv(shape.splits, 4) * 4}, lang::f32,
                                 "partial_sums", where)) {}

  /// `out` is normalized, and may be wider than the head size.
  void store(const OnlineSoftmax& softmax, const lang::Tile& out, const lang::Expr& batch, const lang::Slice& rows,
             const lang::Expr& split, detail::Location where = detail::Location::current()) const {
    // Too few rows are stored to be worth the shared memory that TMA needs.
    lang::copy(out, outs_(batch, rows, split, lang::slice(0, out.shape().back())), {.tma = false}, where);
    lang::copy(softmax.top, sums_(batch, rows, top_part, split), {}, where);
    lang::copy(softmax.total, sums_(batch, rows, total_part, split), {}, where);
  }

  /// Inside a kernel of `merge_threads`. `scale` is the softmax's.
  ///
  /// This code runs once, straight from DRAM, so its length is its time: each lane takes one split, rather than all of
  /// them in an unrolled loop.
  Merged merge(const Run& run, float scale) const {
    namespace T = lang;
    constexpr int lanes = 16, split = 0, column = 1;
    const int width = run.width;
    const auto outs = T::alloc_fragment({lanes, width}, T::f32, "outs");
    T::annotate_layout(outs, {.threads = {{2, column, 4}, {lanes, split, 1}, {4, column, 8}},
                              .registers = {{4, column, 1}, {width / 32, column, 32}}});
    const auto tops = T::alloc_fragment({lanes}, T::f32, "tops"), sum = T::alloc_fragment({width}, T::f32, "sum");
    const auto weights = T::alloc_fragment({lanes}, T::f32, "weights");
    const auto top = T::alloc_fragment({1}, T::f32, "top"), total = T::alloc_fragment({1}, T::f32, "total");
    T::fill(top, OnlineSoftmax::no_top);
    T::clear(total);
    T::clear(sum);
    for (auto step : T::Serial(T::ceildiv(run.splits, lanes))) {
      const auto some = T::slice(run.first_split + step * lanes, lanes, {.valid = run.splits - step * lanes});
      T::copy(sums_(run.batch, run.row, top_part, some), tops, {.pad = OnlineSoftmax::no_top});
      T::copy(sums_(run.batch, run.row, total_part, some), weights);
      T::copy(outs_(run.batch, run.row, some, T::slice(run.first_column, width)), outs);
      const auto old_top = top(0);
      T::reduce_max(tops, top, {.clear = false});
      const auto new_top = top(0);
      const auto rescale = T::fast_exp((old_top - new_top) * scale);
      for (auto i : T::Parallel(1)) total(i) *= rescale;
      for (auto j : T::Parallel(width)) sum(j) *= rescale;
      for (auto i : T::Parallel(lanes)) weights(i) *= T::fast_exp((tops(i) - new_top) * scale);
      for (auto [i, j] : T::Parallel(lanes, width)) outs(i, j) *= weights(i);
      T::reduce_sum(weights, total, {.clear = false});
      T::reduce_sum(outs, sum, {.dim = split, .clear = false});
    }
    for (auto j : T::Parallel(width)) sum(j) *= OnlineSoftmax::share_of(total(0));
    return {sum, T::log(total(0)) + top(0) * scale};
  }

 private:
  static constexpr int top_part = 0, total_part = 1;

  lang::Buffer outs_;
  /// Each split's top and total. In a log-sum-exp, a large top would swallow the total.
  /// Rows are padded to 16 bytes, so that the number of splits makes no new variant.
  lang::Buffer sums_;
};

}  // namespace tilejit::blocks
