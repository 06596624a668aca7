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
    int width;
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
    store_out(out, batch, rows, split, 0, where);
    store_totals(softmax, batch, rows, split, where);
  }

  /// The two halves of `store`, for roles that hold one each.
  void store_out(const lang::Tile& out, const lang::Expr& batch, const lang::Slice& rows, const lang::Expr& split,
                 int first_column, detail::Location where = detail::Location::current()) const {
    // Too few rows are stored to be worth the shared memory that TMA needs.
    lang::copy(out, outs_(batch, rows, split, lang::slice(first_column, out.shape().back())), {.tma = false}, where);
  }
  void store_totals(const OnlineSoftmax& softmax, const lang::Expr& batch, const lang::Slice& rows,
                    const lang::Expr& split, detail::Location where = detail::Location::current()) const {
    lang::copy(softmax.top, sums_(batch, rows, top_part, split), {}, where);
    lang::copy(softmax.total, sums_(batch, rows, total_part, split), {}, where);
  }

  /// Inside a kernel of `merge_threads`. `scale` is the softmax's.
  Merged merge(const Run& given, float scale) const {
    namespace T = lang;
    constexpr int in_flight = 8;
    // An expression is computed again at each use, loads included.
    const auto once = [](const T::Expr& value) -> T::Expr { return T::alloc_var(T::i32, value); };
    const Run run{once(given.batch),  once(given.row),          once(given.first_split),
                  once(given.splits), once(given.first_column), given.width};
    const auto sum = T::alloc_fragment({run.width}, T::f32, "sum");
    auto top = T::alloc_var(T::f32, OnlineSoftmax::no_top, "top"), total = T::alloc_var(T::f32, 0, "total");
    T::clear(sum);
    for (auto step : T::Serial(T::ceildiv(run.splits, in_flight))) {
      T::Values splits, tops, weights;
      const auto old_top = T::alloc_var(T::f32, top, "old_top");
      for (int next = 0; next < in_flight; ++next) {
        const auto own = step * in_flight + next;
        splits.push_back(T::select(own < run.splits, run.first_split + own, -1));  // which reads zeros
        tops.push_back(
            T::select(own < run.splits, sums_(run.batch, run.row, top_part, splits.back()), OnlineSoftmax::no_top));
        top = T::max(top, tops.back());
      }
      const auto rescale = T::fast_exp((old_top - top) * scale);
      total *= rescale;
      for (int next = 0; next < in_flight; ++next) {
        weights.push_back(sums_(run.batch, run.row, total_part, splits[next]) *
                          T::fast_exp((tops[next] - top) * scale));
        total += weights.back();
      }
      for (auto j : T::Parallel(run.width)) {
        sum(j) *= rescale;
        for (int next = 0; next < in_flight; ++next)
          sum(j) = T::fma(weights[next], outs_(run.batch, run.row, splits[next], run.first_column + j), sum(j));
      }
    }
    for (auto j : T::Parallel(run.width)) sum(j) *= OnlineSoftmax::share_of(total);
    return {sum, T::log(total) + top * scale};
  }

 private:
  static constexpr int top_part = 0, total_part = 1;

  lang::Buffer outs_;
  /// Each split's top and total. In a log-sum-exp, a large top would swallow the total.
  /// Rows are padded to 16 bytes, so that the number of splits makes no new variant.
  lang::Buffer sums_;
};

}  // namespace tilejit::blocks
