#pragma once
#include "attention/side_inputs.hpp"

namespace tilejit::kernels {

/// The keys that each query of a sequence sees: from `first` up to `end`. Both grow with the query, and neighbouring
/// queries leave no gap between them.
class Band {
 public:
  Band(const Visibility& visibility, const T::Expr& queries, const T::Expr& keys,
       const std::optional<T::Tensor>& key_ranges = std::nullopt, const T::Expr& sequence = 0)
      : visibility_(visibility),
        queries_(queries),
        keys_(keys),
        range_first_(key_ranges ? T::clamp((*key_ranges)(sequence, 0), 0, keys) : T::Expr(0)),
        range_end_(key_ranges ? T::clamp((*key_ranges)(sequence, 1), 0, keys) : keys) {}

  T::Expr own_key(const T::Expr& query) const { return query + (keys_ - queries_); }
  /// No query sees a key from here on.
  const T::Expr& range_end() const { return range_end_; }

  T::Expr first(const T::Expr& query) const {
    const auto in_window = visibility_.window > 0 ? T::max(own_key(query) + 1 - window(), range_first_) : range_first_;
    return visibility_.chunk > 0 ? T::max(chunk_start(query), in_window) : in_window;
  }

  T::Expr end(const T::Expr& query) const {
    if (visibility_.causal) return T::min(own_key(query) + 1, range_end_);
    const auto in_window = visibility_.window > 0 ? T::min(own_key(query) + window(), range_end_) : range_end_;
    return visibility_.chunk > 0 ? T::min(chunk_start(query) + visibility_.chunk, in_window) : in_window;
  }

  /// No query before this one sees the key, or any later one.
  T::Expr first_query(const T::Expr& key) const {
    if (!visibility_.causal && !visibility_.is_local()) return 0;
    return T::max(key - own_key(0) - (visibility_.causal ? T::Expr(0) : reach()), 0);
  }
  /// Nor does any from this one on see the key, or any earlier one.
  T::Expr end_query(const T::Expr& key) const {
    return visibility_.is_local() ? T::min(key - own_key(0) + reach(), queries_) : queries_;
  }

 private:
  /// A local query sees only keys that are fewer than so many places from its own.
  T::Expr reach() const {
    return visibility_.window > 0 ? window() : T::min(visibility_.chunk, T::max(queries_, keys_));
  }
  /// Never more than the lengths, so that no sum overflows.
  T::Expr window() const { return T::min(visibility_.window, T::max(queries_, keys_)); }
  /// Chunks count from the first key after the padding.
  T::Expr chunk_start(const T::Expr& query) const {
    return own_key(query) - T::floormod(own_key(query) - range_first_, visibility_.chunk);
  }

  const Visibility& visibility_;
  T::Expr queries_, keys_, range_first_, range_end_;
};

}  // namespace tilejit::kernels
