#include "attention/decode_kernel.hpp"

#include <cmath>
#include <numeric>
#include <tilejit/blocks/split_attention.hpp>

#include "attention/running_attention.hpp"

namespace tilejit::kernels {
namespace {

/// The heads of a group fill a tile's first rows, and the rest are wasted. wgmma takes 64, but only 8 in the transposed
/// product, whose threads have an eighth of the work. Both products must be transposed, and at a head size that isn't
/// whole bands, such as 96, the second is only for 8 rows.
int rows_for(const Heads& heads, int columns) {
  constexpr int band = 64;
  const bool transposes = heads.group() <= (heads.size % band == 0 ? 32 : 8) && columns % band == 0;
  return transposes ? T::ceildiv(heads.group(), 8) * 8 : band;
}

/// By rule, each SM gets a block. Small tiles let a second one share the SM where there are more.
T::Expr blocks_for(const PagedDecodeParameters& parameters) {
  return parameters.tuning.blocks != 0 ? T::Expr(parameters.tuning.blocks) : T::sm_count();
}

/// For this many tiles of queries, each with room for this many tiles of keys.
T::Expr splits_for(const PagedDecodeParameters& parameters, const T::Expr& items, const T::Expr& tiles) {
  const auto blocks = blocks_for(parameters);
  const auto splits = T::max(T::min(blocks / T::max(items, 1), tiles), 1);
  if (parameters.tuning.blocks != 0) return splits;
  // Half of the blocks keep the DRAM busy, and the merge takes as long as 8 tiles do.
  const auto enough = blocks / 2;
  constexpr int plenty_of_tiles = 1024;  // keeps the product below from overflowing
  return T::select(T::min(tiles, plenty_of_tiles) * (enough - T::min(items, enough)) > 8 * enough, splits, 1);
}

class Decode {
 public:
  explicit Decode(const PagedDecodeParameters& parameters) : parameters_(parameters) {}

  /// The splits take a sequence's tiles of keys in turn.
  void trace(const AttentionRules& rules) const {
    blocks::SplitAttention results({batch_, heads_.count, heads_.size, splits_}, out_, log_sum_exp_);
    const T::KernelOptions options{.threads = 128, .order = T::BlockOrder::linear, .early_start = true};
    // Heads are neighbours, so that a page is read at one time.
    for (auto [head_tile, split, batch] : T::Persistent(head_tiles_, splits_, batch_, options)) {
      const auto key_head = head_tile / tiles_in_group_;
      const auto in_group = head_tile % tiles_in_group_ * rows_;
      const auto first_head = key_head * heads_.group() + in_group, heads = heads_.group() - in_group;
      const auto length = T::clamp(lengths_(batch), 0, capacity_);
      // A split's first tile doesn't depend on the length, so the two loads are under way together.
      const auto steps = T::max(T::ceildiv(length, columns_) - 1 - split, 0) / splits_ + 1;
      const T::Expr first_page = block_table_(batch, split * columns_ / parameters_.page_size);

      const RunningAttention running(heads_, rules, rows_, columns_);
      T::copy(q_(batch, T::slice(first_head, rows_), T::all), running.q);
      for (auto step : T::Pipelined(steps, {.num_stages = parameters_.tuning.stages})) {
        const auto first_key = (step * splits_ + split) * columns_;
        const PageOf page_of = [&, batch = batch](int row) -> T::Expr {
          const T::Expr page = block_table_(batch, (first_key + row) / parameters_.page_size);
          return row == 0 ? T::select(step == 0, first_page, page) : page;
        };
        gather(running, key_head, first_key, length, page_of);
        running.find_scores({
            .position = [&, batch = batch](const T::Expr& i, const T::Expr& j) -> ScorePosition {
              return {batch, first_head + i, 0, first_key + j, 1, length, length - 1};
            },
            .is_visible = [&](const T::Expr& /*i*/, const T::Expr& j) { return j < length - first_key; },
            .hides_some = columns_ > length - first_key,
        });
        T::If(lacks_page(length - first_key, page_of, 0),
              [&, batch = batch] { spoil_missing_keys(running, batch, first_key, heads); });
        if (rules.mask) running.clear_unseen_values(heads);
        running.add_values();
      }
      running.softmax.normalize(running.out);
      results.store(running.softmax, running.out, batch, T::slice(first_head, rows_, {.valid = heads}), split);
    }
    results.merge();
  }

 private:
  /// Takes a row of the tile of keys.
  using PageOf = std::function<T::Expr(int)>;

  void gather(const RunningAttention& running, const T::Expr& head, const T::Expr& first_key, const T::Expr& length,
              const PageOf& page_of) const {
    // With the loads of two blocks an SM in flight, lines that are evicted first go before they have been read.
    const auto read_once = batch_ * head_tiles_ <= blocks_for(parameters_);
    for (int row = 0; row < columns_; row += piece_) {
      const auto key = first_key + row, slot = key % parameters_.page_size;
      // A page that doesn't exist costs no memory traffic.
      const auto page = T::select(key < length, page_of(row), -1);
      T::copy(k_(page, T::slice(slot, piece_), head, T::all), running.k(T::slice(row, piece_), T::all),
              {.read_once = read_once});
      // A weight of 0 wouldn't hide a NaN.
      T::copy(v_(page, T::slice(slot, piece_, {.valid = length - key}), head, T::all),
              running.v(T::slice(row, piece_), T::all), {.read_once = read_once});
    }
  }

  T::Expr exists(const T::Expr& page) const { return T::cast(T::u32, page) < T::cast(T::u32, pages_); }

  /// Whether one of the tile's first `keys` rows, from `row` on, has no page.
  T::Expr lacks_page(const T::Expr& keys, const PageOf& page_of, int row) const {
    const auto lacks = row < keys && !exists(page_of(row));
    return row + piece_ < columns_ ? lacks || lacks_page(keys, page_of, row + piece_) : lacks;
  }

  /// Keys without a page were read as zeros. That is harmless only where a rule hides them.
  void spoil_missing_keys(const RunningAttention& running, const T::Expr& batch, const T::Expr& first_key,
                          const T::Expr& heads) const {
    for (auto [i, j] : T::Parallel(rows_, columns_)) {
      const auto entry = (first_key + j) / parameters_.page_size;
      const T::Expr page = block_table_(batch, entry), score = running.scores(i, j);
      const auto is_right = exists(page) || score == -T::infinity(T::f32);
      T::expect(is_right || i >= heads,
                "block_table has no page of k for a key within the length (sequence, entry, page, pages)", batch, entry,
                page, pages_);
      running.scores(i, j) = T::select(is_right, score, NAN);
    }
  }

  const PagedDecodeParameters& parameters_;
  const Heads& heads_ = parameters_.heads;
  const int columns_ = parameters_.tuning.tile_keys;
  const int piece_ = std::gcd(parameters_.page_size, columns_);  ///< The keys that one copy takes.
  const int rows_ = rows_for(heads_, columns_);
  const int tiles_in_group_ = T::ceildiv(heads_.group(), rows_);
  const int head_tiles_ = heads_.key_count * tiles_in_group_;

  const T::Expr batch_ = T::dynamic("batch"), table_width_ = T::dynamic("table width"), pages_ = T::dynamic("pages");
  const T::Extents cache_shape_{pages_, parameters_.page_size, heads_.key_count, heads_.size};
  const T::Tensor q_{"q", {batch_, heads_.count, heads_.size}, heads_.dtype};
  const T::Tensor k_{"k", cache_shape_, heads_.dtype}, v_{"v", cache_shape_, heads_.dtype};
  const T::Tensor block_table_{"block_table", {batch_, table_width_}, T::i32}, lengths_{"lengths", {batch_}, T::i32};
  const T::Tensor out_{"out", {batch_, heads_.count, heads_.size}, heads_.dtype, {.exclusive = true}};
  const std::optional<T::Tensor> log_sum_exp_ =
      parameters_.log_sum_exp ? std::optional(T::Tensor("log_sum_exp", {batch_, heads_.count}, T::f32)) : std::nullopt;

  const T::Expr capacity_ = table_width_ * parameters_.page_size;
  /// From the shapes alone, which a captured graph fixes.
  const T::Expr splits_ = splits_for(parameters_, batch_* head_tiles_, T::ceildiv(capacity_, columns_));
};

}  // namespace

void trace_decode(const PagedDecodeParameters& parameters, const MakeAttentionRules& make_rules) {
  const Decode decode(parameters);
  decode.trace(make_rules());
}

}  // namespace tilejit::kernels
