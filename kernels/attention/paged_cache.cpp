#include "attention/paged_cache.hpp"

#include <cmath>
#include <numeric>

namespace tilejit::kernels {

PagedCache::PagedCache(const PagedParameters& parameters, const T::Expr& batch, const T::Expr& table_width)
    : page_size_(parameters.page_size),
      starts_late_(parameters.visibility.is_local() || parameters.visibility.key_ranges),
      k_("k", {pages_, page_size_, parameters.heads.key_count, parameters.heads.size}, parameters.heads.kv_dtype),
      v_(tensor_if(!parameters.heads.values_in_keys, "v",
                   {pages_, page_size_, parameters.heads.key_count, parameters.heads.value_size},
                   parameters.heads.kv_dtype)),
      block_table_("block_table", {batch, table_width}, T::i32) {}

int PagedCache::run_in(const T::Tile& tile) const {
  constexpr int least_box_rows = 8;
  const int run = std::gcd(page_size_, tile.shape()[0]);
  return run >= least_box_rows ? run : 1;
}

T::Expr PagedCache::page_of(const Keys& keys, const T::Expr& key, int count) const {
  const auto is_wanted = starts_late_ ? key < keys.end && key + count > keys.first : key < keys.end;
  return T::select(is_wanted, block_table_(keys.sequence, key / page_size_), -1);
}

void PagedCache::gather(const T::Tile& tile, const T::Tensor& cache, int first_column, const Keys& keys,
                        const T::Expr& first_key) const {
  for (auto [i, j] : T::Parallel(tile.shape()[0], tile.shape()[1]))
    tile(i, j) = cache(page_of(keys, first_key + i, 1), (first_key + i) % page_size_, keys.head, first_column + j);
}

void PagedCache::copy_runs(const T::Tile& tile, const T::Tensor& cache, int first_column, const Keys& keys,
                           const T::Expr& first_key, bool ends, const T::Expr& read_once) const {
  const int run = run_in(tile);
  for (int row = 0; row < tile.shape()[0]; row += run) {
    const auto key = first_key + row;
    const T::SliceOptions end{ends ? std::optional(keys.end - key) : std::nullopt};
    T::copy(cache(page_of(keys, key, run), T::slice(key % page_size_, run, end), keys.head,
                  T::slice(first_column, tile.shape()[1])),
            tile(T::slice(row, run), T::all), {.read_once = read_once});
  }
}

void PagedCache::load(const RunningAttention& running, const Keys& keys, const T::Expr& first_key,
                      const T::Expr& read_once) const {
  const auto fill = [&](const T::Tile& tile, const T::Tensor& cache, bool has_values) {
    run_in(tile) == 1 ? gather(tile, cache, 0, keys, first_key)
                      : copy_runs(tile, cache, 0, keys, first_key, has_values, read_once);
  };
  fill(running.k, k_, !v_);
  if (v_) fill(running.v, *v_, true);
}

void PagedCache::load(const std::vector<const KeyColumns*>& parts, const Keys& keys, const T::Expr& first_key) const {
  const auto fill = [&](bool gathers) {
    for (const KeyColumns* part : parts) {
      T::acquire(part->channel);
      gathers ? gather(part->tile, k_, part->first, keys, first_key)
              : copy_runs(part->tile, k_, part->first, keys, first_key, false, false);
      T::commit(part->channel);
    }
  };
  const T::Tile& any = parts.front()->tile;
  if (run_in(any) < any.shape()[0]) return fill(true);  // One thread would fall behind with so many boxes.
  T::If(first_key >= keys.first && any.shape()[0] <= keys.end - first_key, [&] { fill(false); }).Else([&] {
    fill(true);
  });
}

void PagedCache::clear_early_values(const RunningAttention& running, const Keys& keys, const T::Expr& first_key) const {
  const int run = run_in(running.k);
  if (!starts_late_ || run == 1) return;
  const auto early = keys.first - first_key;
  T::If(early > 0 && early % run != 0, [&] {
    for (auto [i, j] : T::Parallel(running.v.shape()[0], running.value_width))
      T::If(i < early, [&, i = i, j = j] { running.v(i, j) = 0; });
  });
}

T::Expr PagedCache::lacks_page(const Keys& keys, int threads) const {
  const auto lacks = T::alloc_fragment({threads}, T::i32, "lacks"), any = T::alloc_fragment({1}, T::i32, "lacks_page");
  const auto first = keys.first / page_size_, end = T::ceildiv(keys.end, page_size_);
  T::clear(lacks);
  for (auto round : T::Serial(T::ceildiv(end - first, threads))) {
    for (auto i : T::Parallel(threads)) {
      const auto entry = first + round * threads + i;
      lacks(i) += entry < end && !exists(block_table_(keys.sequence, entry));
    }
  }
  T::reduce_max(lacks, any);
  return any(0) != 0;
}

void PagedCache::spoil_missing_keys(const T::Tile& scores, const T::Expr& sequence, const T::Expr& first_key,
                                    const T::Expr& rows) const {
  for (auto [i, j] : T::Parallel(scores.shape()[0], scores.shape()[1])) {
    const auto entry = (first_key + j) / page_size_;
    const T::Expr page = block_table_(sequence, entry), score = scores(i, j);
    const auto is_right = exists(page) || score == -T::infinity(T::f32);
    T::expect(is_right || i >= rows,
              "block_table has no page of k for a key within the length (sequence, entry, page, pages)", sequence,
              entry, page, pages_);
    scores(i, j) = T::select(is_right, score, NAN);
  }
}

}  // namespace tilejit::kernels
