#pragma once
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// A sequence's rows in a packed batch: those up to its end that no earlier one has reached. If the starts are in
/// order, those are its own. Whatever they are, no two sequences share a row, and none has rows outside the tensor.
struct QueryRows {
  /// `reached` is the largest of 0 and the starts up to the sequence's own.
  QueryRows(const T::Tensor& starts, const T::Expr& sequence, const T::Expr& reached, const T::Expr& rows)
      : QueryRows(starts(sequence), starts(sequence + 1), sequence, reached, rows) {}

  T::Expr first, last;
  T::Expr is_padding;
  T::Expr is_good;

 private:
  QueryRows(const T::Expr& start, const T::Expr& end, const T::Expr& sequence, const T::Expr& reached,
            const T::Expr& rows)
      : first(T::min(reached, rows)),
        last(T::clamp(end, first, rows)),
        is_padding(start >= 0 && (end == start || end == 0)),
        is_good(start == first && end == last) {
    T::expect(is_padding || is_good,
              "query_starts must rise from 0 or more to at most q's rows, and only zeros may follow "
              "(sequence, start, end, rows)",
              sequence, start, end, rows);
  }
};

}  // namespace tilejit::kernels
