// Searching, sorting, and reductions and scans with the user's own combiner. All work between tiles.
#pragma once
#include <functional>
#include <tilejit/lang/buffer.hpp>
#include <vector>

namespace tilejit::lang {

struct SearchOptions {
  int dim = -1;                ///< A negative one counts from the end.
  bool propagate_nan = false;  ///< The first NaN wins. Otherwise one wins only where all are NaN.
};

// The extreme along a dimension, and its first position. The targets drop that dimension or have 1 there.
void reduce_argmax(const Region& source, const Region& values, const Region& indices, SearchOptions options = {},
                   detail::Location where = detail::Location::current());
void reduce_argmin(const Region& source, const Region& values, const Region& indices, SearchOptions options = {},
                   detail::Location where = detail::Location::current());

using Combiner = std::function<Expr(const Expr&, const Expr&)>;

/// One element of each of several tiles.
using Values = std::vector<Expr>;
using TupleCombiner = std::function<Values(const Values&, const Values&)>;

struct FoldOptions {
  int dim = -1;  ///< A negative one counts from the end.
};

// `combine` must be associative and commutative. It is traced inside `Parallel`, on the targets' arithmetic types.
void reduce(const Region& source, const Region& target, const Combiner& combine, FoldOptions options = {},
            detail::Location where = detail::Location::current());
void reduce(const std::vector<Region>& sources, const std::vector<Region>& targets, const TupleCombiner& combine,
            FoldOptions options = {}, detail::Location where = detail::Location::current());

struct ScanOptions {
  int dim = -1;  ///< A negative one counts from the end.
  bool reverse = false;
};

// Inclusive, and may be in place. `combine` must be associative; its first operand is what the scan meets first.
void scan(const Region& source, const Region& target, const Combiner& combine, ScanOptions options = {},
          detail::Location where = detail::Location::current());
void scan(const std::vector<Region>& sources, const std::vector<Region>& targets, const TupleCombiner& combine,
          ScanOptions options = {}, detail::Location where = detail::Location::current());

struct SortOptions {
  int dim = -1;  ///< A negative one counts from the end.
  bool descending = false;
};

// Stable, and may be in place. NaN is above infinity, and -0 below +0. `indices` gets each value's old position.
void sort(const Region& source, const Region& values, SortOptions options = {},
          detail::Location where = detail::Location::current());
void sort(const Region& source, const Region& values, const Region& indices, SortOptions options = {},
          detail::Location where = detail::Location::current());

/// The start of a descending sort: as many as the targets hold along `dim`.
void top_k(const Region& source, const Region& values, const Region& indices, FoldOptions options = {},
           detail::Location where = detail::Location::current());

}  // namespace tilejit::lang
