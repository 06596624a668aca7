#pragma once
#include <optional>
#include <tilejit/blocks/online_softmax.hpp>

namespace tilejit::blocks {

/// All may be dynamic but the head size.
struct SplitAttentionShape {
  lang::Expr batch;
  lang::Expr rows;  ///< The queries of one sequence; in decoding, its heads.
  int head_size;
  lang::Expr splits;  ///< At least 1.
};

/// Split-KV: several blocks attend to a share of a sequence's keys each, and a second kernel merges their results in a
/// fixed order. It is made outside any kernel. With one split, it takes no workspace and launches no second kernel.
///
///   SplitAttention results({batch, heads, head_size, splits}, Out);
///   for (auto [split, b] : Kernel(splits, batch)) { ...; results.store(softmax, out, b, all, split); }
///   results.merge();
class SplitAttention {
 public:
  /// `out` is [batch, rows, head size], and `log_sum_exp` is [batch, rows].
  SplitAttention(const SplitAttentionShape& shape, const lang::Buffer& out,
                 const std::optional<lang::Buffer>& log_sum_exp = std::nullopt,
                 detail::Location where = detail::Location::current())
      : shape_(shape),
        out_(out),
        log_sum_exp_(log_sum_exp),
        partial_outs_(lang::alloc_global({shape.batch, shape.rows, stored_splits(), shape.head_size}, lang::f32,
                                         "partial_outs", where)),
        partial_sums_(lang::alloc_global({shape.batch, shape.rows, 2, lang::ceildiv(stored_splits(), 4) * 4}, lang::f32,
                                         "partial_sums", where)) {
    detail::require(out.rank() == 3 && (!log_sum_exp || log_sum_exp->rank() == 2),
                    "SplitAttention: out must be [batch, rows, head size], and log_sum_exp [batch, rows].", where);
  }

  /// Stores one split's normalized `out` for these rows. Every split must be stored, even one that saw no key.
  void store(const OnlineSoftmax& softmax, const lang::Tile& out, const lang::Expr& batch, const lang::Slice& rows,
             const lang::Expr& split, detail::Location where = detail::Location::current()) {
    detail::require(!scale_ || *scale_ == softmax.scale(),
                    "SplitAttention::store: this softmax has another scale than an earlier one; give them the same.",
                    where);
    scale_ = softmax.scale();
    // Too few rows are stored to be worth the shared memory that TMA needs.
    lang::If(shape_.splits > 1, [&] {
      lang::copy(out, partial_outs_(batch, rows, split, lang::all), {.tma = false}, where);
      lang::copy(softmax.top, partial_sums_(batch, rows, top_part, split), {}, where);
      lang::copy(softmax.total, partial_sums_(batch, rows, total_part, split), {}, where);
    }).Else([&] {
      lang::copy(out, out_(batch, rows, lang::all), {.tma = false}, where);
      if (!log_sum_exp_) return;
      const auto logs = lang::alloc_fragment(softmax.top.shape(), lang::f32, "logs", where);
      for (auto i : lang::Parallel(logs.shape()[0])) logs(i) = softmax.log_sum_exp(i);
      lang::copy(logs, (*log_sum_exp_)(batch, rows), {}, where);
    });
  }

  /// Traces the second kernel, after the one that stores.
  void merge(detail::Location where = detail::Location::current()) const {
    detail::require(scale_.has_value(), "SplitAttention::merge: nothing is stored; call store in an earlier kernel.",
                    where);
    for (auto [part, row, batch] :
         lang::Kernel(lang::ceildiv(shape_.head_size, width), shape_.rows,
                      lang::select(shape_.splits > 1, shape_.batch, 0), {.early_start = true})) {
      merge_columns(batch, row, part);
    }
  }

 private:
  static constexpr int top_part = 0, total_part = 1;
  static constexpr int lanes = 16, width = 32;  ///< The splits and the columns that a block merges at a time.

  lang::Expr stored_splits() const { return lang::select(shape_.splits > 1, shape_.splits, 0); }

  /// This code runs once, straight from DRAM, so its length is its time: each lane takes one split, rather than all of
  /// them in an unrolled loop.
  void merge_columns(const lang::Expr& batch, const lang::Expr& row, const lang::Expr& part) const {
    namespace T = lang;
    constexpr int split = 0, column = 1;
    const float scale = *scale_;
    const auto outs = T::alloc_fragment({lanes, width}, T::f32, "outs");
    T::annotate_layout(outs, {.threads = {{2, column, 4}, {lanes, split, 1}, {4, column, 8}},  //
                              .registers = {{4, column, 1}}});
    const auto tops = T::alloc_fragment({lanes}, T::f32, "tops"), sum = T::alloc_fragment({width}, T::f32, "sum");
    const auto weights = T::alloc_fragment({lanes}, T::f32, "weights");
    const auto top = T::alloc_fragment({1}, T::f32, "top"), total = T::alloc_fragment({1}, T::f32, "total");
    T::fill(top, OnlineSoftmax::no_top);
    T::clear(total);
    T::clear(sum);
    for (auto step : T::Serial(T::ceildiv(shape_.splits, lanes))) {
      const auto some = T::slice(step * lanes, lanes, {.valid = shape_.splits - step * lanes});
      T::copy(partial_sums_(batch, row, top_part, some), tops, {.pad = OnlineSoftmax::no_top});
      T::copy(partial_sums_(batch, row, total_part, some), weights);
      T::copy(partial_outs_(batch, row, step * lanes, part * width), outs);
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
    for (auto j : T::Parallel(width)) out_(batch, row, part * width + j) = sum(j) * OnlineSoftmax::share_of(total(0));
    if (log_sum_exp_) T::If(part == 0, [&] { (*log_sum_exp_)(batch, row) = T::log(total(0)) + top(0) * scale; });
  }

  SplitAttentionShape shape_;
  lang::Buffer out_;
  std::optional<lang::Buffer> log_sum_exp_;
  lang::Buffer partial_outs_;
  /// Each split's top and total. In a log-sum-exp, a large top would swallow the total.
  /// Rows are padded to 16 bytes, so that the number of splits makes no new variant.
  lang::Buffer partial_sums_;
  std::optional<float> scale_;
};

}  // namespace tilejit::blocks
