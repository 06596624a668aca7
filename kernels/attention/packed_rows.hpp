#pragma once
#include <string>
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

namespace T = lang;

/// A sequence's rows in a packed batch: those up to its end that no earlier one has reached. If the starts are in
/// order, those are its own. Whatever they are, no two sequences share a row, and none has rows outside the tensor.
struct PackedRows {
  /// `side` is "query" or "key". `reached` is the largest of 0 and the starts up to the sequence's own.
  PackedRows(const T::Tensor& starts, const std::string& side, const T::Expr& sequence, const T::Expr& reached,
             const T::Expr& rows)
      : PackedRows(starts(sequence), starts(sequence + 1), side, sequence, reached, rows) {}

  static std::string rule_for(const std::string& side) {
    return side + "_starts must rise from 0 or more to at most " + side.front() + "'s rows";
  }

  T::Expr first, last;
  T::Expr is_padding;
  T::Expr is_good;

 private:
  PackedRows(const T::Expr& start, const T::Expr& end, const std::string& side, const T::Expr& sequence,
             const T::Expr& reached, const T::Expr& rows)
      : first(T::min(reached, rows)),
        last(T::clamp(end, first, rows)),
        is_padding(start >= 0 && (end == start || end == 0)),
        is_good(start == first && end == last) {
    T::expect(is_padding || is_good, rule_for(side) + ", and only zeros may follow (sequence, start, end, rows)",
              sequence, start, end, rows);
  }
};

}  // namespace tilejit::kernels
