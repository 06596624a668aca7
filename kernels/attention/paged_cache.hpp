#pragma once
#include "attention/host/parameters.hpp"
#include "attention/running_attention.hpp"

namespace tilejit::kernels {

/// A channel of some columns of a tile of keys.
struct KeyColumns {
  KeyColumns(const char* name, DType dtype, int keys, int first, int count, int slots)
      : first(first), tile(T::alloc_shared({keys, count}, dtype, name)), channel(name, {tile}, {.slots = slots}) {}

  int first;
  T::Tile tile;
  T::Channel channel;
};

/// The arguments k, v and block_table, and how a tile of keys gets out of them.
class PagedCache {
 public:
  /// One head's keys of a sequence. No page is read that has none from `first` up to `end`.
  struct Keys {
    T::Expr sequence, head, first, end;
  };

  PagedCache(const PagedParameters& parameters, const T::Expr& batch, const T::Expr& table_width);

  /// Values from `keys.end` on become zeros.
  void load(const RunningAttention& running, const Keys& keys, const T::Expr& first_key,
            const T::Expr& read_once) const;
  /// After the scores are found: so do those before `keys.first`, since a weight of 0 wouldn't hide a NaN.
  void clear_early_values(const RunningAttention& running, const Keys& keys, const T::Expr& first_key) const;
  /// In a role that only loads: fills a slot of each, with zeros for those outside `keys`.
  void load(const std::vector<const KeyColumns*>& parts, const Keys& keys, const T::Expr& first_key) const;

  /// Whether any of these keys has no page. Outside `Parallel`.
  T::Expr lacks_page(const Keys& keys, int threads) const;
  /// Keys without a page were read as zeros, which is harmless only where they are hidden from the first `rows`.
  void spoil_missing_keys(const T::Tile& scores, const T::Expr& sequence, const T::Expr& first_key,
                          const T::Expr& rows) const;

 private:
  /// Of `count` keys from `key` on, which share it; or -1, which costs no memory traffic.
  T::Expr page_of(const Keys& keys, const T::Expr& key, int count) const;
  /// The keys that one copy takes, or 1 where a page has too few for a box of TMA.
  int run_in(const T::Tile& tile) const;
  void gather(const T::Tile& tile, const T::Tensor& cache, int first_column, const Keys& keys,
              const T::Expr& first_key) const;
  /// With `ends`, keys from `keys.end` on become zeros.
  void copy_runs(const T::Tile& tile, const T::Tensor& cache, int first_column, const Keys& keys,
                 const T::Expr& first_key, bool ends, const T::Expr& read_once) const;
  T::Expr exists(const T::Expr& page) const { return T::cast(T::u32, page) < T::cast(T::u32, pages_); }

  const int page_size_;
  const bool starts_late_;
  const T::Expr pages_ = T::dynamic("pages");
  const T::Tensor k_;
  const std::optional<T::Tensor> v_;
  const T::Tensor block_table_;
};

}  // namespace tilejit::kernels
