#pragma once
#include <optional>
#include <tilejit/blocks/partial_attention.hpp>

namespace tilejit::blocks {

/// Split-KV: several blocks attend to a share of a sequence's keys each, and a second kernel merges their results in a
/// fixed order. It is made outside any kernel. With one split, it takes no workspace and launches no second kernel.
///
///   SplitAttention results({batch, heads, head_size, splits}, Out);
///   for (auto [split, b] : Kernel(splits, batch)) { ...; results.store(softmax, out, b, all, split); }
///   results.merge();
class SplitAttention {
 public:
  /// It has at least one split. `out` is [batch, rows, head size], and `log_sum_exp` is [batch, rows].
  SplitAttention(const SplitAttentionShape& shape, const lang::Buffer& out,
                 const std::optional<lang::Buffer>& log_sum_exp = std::nullopt,
                 detail::Location where = detail::Location::current())
      : shape_(shape),
        out_(out),
        log_sum_exp_(log_sum_exp),
        partials_({shape.batch, shape.rows, shape.head_size, lang::select(shape.splits > 1, shape.splits, 0)}, where) {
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
    lang::If(shape_.splits > 1, [&] { partials_.store(softmax, out, batch, rows, split, where); }).Else([&] {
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
      const auto merged = partials_.merge({batch, row, 0, shape_.splits, part * width, width}, *scale_);
      lang::copy(merged.out, out_(batch, row, part * width));
      if (log_sum_exp_)
        lang::If(part == 0, [&, batch = batch, row = row] { (*log_sum_exp_)(batch, row) = merged.log_sum_exp; });
    }
  }

 private:
  static constexpr int width = PartialAttention::merge_threads;  ///< The columns that a block merges.

  SplitAttentionShape shape_;
  lang::Buffer out_;
  std::optional<lang::Buffer> log_sum_exp_;
  PartialAttention partials_;
  std::optional<float> scale_;
};

}  // namespace tilejit::blocks
