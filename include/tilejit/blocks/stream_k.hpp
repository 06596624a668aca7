#pragma once
#include <algorithm>
#include <functional>
#include <iterator>
#include <tilejit/blocks/checks.hpp>

namespace tilejit::blocks {

/// The GEMM that a `StreamK` deals out.
struct StreamKOptions {
  lang::Expr m, n, k;  ///< They may be dynamic.
  int tile_m, tile_n, tile_k;
  DType dtype = lang::f32;               ///< Of the sums.
  lang::Expr blocks = lang::sm_count();  ///< At least 1; best as many as are resident at once.
  /// What handing sums on costs, in steps of `tile_k`. No block's share is shorter.
  int least_steps = 8;
};

/// The tile loop of a stream-K GEMM. Each block takes whole tiles while there are enough for all, and then an even
/// share of the K steps of the rest. Sums are added in a fixed order. It is made outside any kernel.
///
///   for (const auto& part : stream_k.kernel({.threads = 256})) {
///     clear(sums);
///     for (auto step : Pipelined(part.first_step, part.end_step)) { ...; gemm(a, b, sums); }
///     stream_k.finish(part, sums, [&] { copy(sums, C(part.row, part.column)); });
///   }
class StreamK {
 public:
  /// A run of one tile's steps.
  struct Part {
    lang::Expr row, column;  ///< The tile's first element.
    lang::Expr first_step, end_step;
    lang::Expr block;
    lang::Expr first_block;  ///< The one that has the tile's first step.
  };

  /// A range for a C++ `for`, like `Kernel`, which yields a `Part`.
  class [[nodiscard]] Parts {
   public:
    class Iterator {
     public:
      Iterator(const StreamK& owner, const lang::KernelOptions& options)
          : owner_(owner),
            block_(lang::Kernel(owner.options_.blocks, options).begin()),
            turn_(lang::Serial(owner.turns_of(*block_)).begin()) {}

      Part operator*() const { return owner_.part_of(*block_, *turn_); }
      void operator++() {
        ++turn_;
        ++block_;
      }
      bool operator==(std::default_sentinel_t end) const { return block_ == end; }

     private:
      const StreamK& owner_;
      lang::Loop<1>::Iterator block_, turn_;
    };

    Iterator begin() const { return {owner, options}; }
    std::default_sentinel_t end() const { return {}; }

    const StreamK& owner;
    lang::KernelOptions options;
  };

  explicit StreamK(const StreamKOptions& options, detail::Location where = detail::Location::current())
      : options_(checked(options, where)),
        partial_sums_(
            lang::alloc_global({options.blocks, options.tile_m, options.tile_n}, options.dtype, "partial_sums", where)),
        ready_({options.blocks, where}, "ready") {}

  /// Opens the kernel, and in it the loop over a block's parts.
  Parts kernel(const lang::KernelOptions& options = {}) const& { return {*this, options}; }
  void kernel(const lang::KernelOptions& options = {}) && = delete;

  /// Ends every part. The block that has a tile's last step adds the others' sums to its own, and runs `epilogue`.
  void finish(const Part& part, const lang::Tile& sums, const std::function<void()>& epilogue,
              detail::Location where = detail::Location::current()) const {
    const int rows = options_.tile_m, columns = options_.tile_n;
    detail::require(sums.shape() == std::vector{rows, columns},
                    "StreamK::finish: the sums are " + detail::shape_text(sums) + ", but must be tile_m x tile_n, " +
                        std::to_string(rows) + "x" + std::to_string(columns) + ".",
                    where);
    detail::require(sums.dtype() == options_.dtype, "StreamK::finish: set the option dtype to that of the sums.",
                    where);
    lang::If(part.end_step < steps_, [&] {
      // The stages have a better use for the shared memory that TMA would need.
      lang::copy(sums, partial_sums_(part.block, 0, 0), {.tma = false}, where);
      ready_.raise(part.block);
    }).Else([&] {
      lang::If(part.first_block < part.block, [&] { add_others(part, sums); });
      epilogue();
    });
  }

 private:
  static StreamKOptions checked(const StreamKOptions& options, detail::Location where) {
    detail::require(std::min({options.tile_m, options.tile_n, options.tile_k, options.least_steps}) > 0,
                    "StreamK: tile_m, tile_n, tile_k and least_steps must be positive.", where);
    return options;
  }

  /// Small tiles are loaded several at a time, since it is their latency that counts.
  void add_others(const Part& part, const lang::Tile& sums) const {
    const int rows = options_.tile_m, columns = options_.tile_n;
    const int together = std::clamp(16384 / (rows * columns), 1, 4);
    const auto others = part.block - part.first_block;
    ready_.take(part.first_block, others);
    for (auto round : lang::Serial(lang::ceildiv(others, together))) {
      for (auto [i, j] : lang::Parallel(rows, columns)) {
        for (int next = 0; next < together; ++next) {
          const auto other = part.first_block + round * together + next;
          sums(i, j) += partial_sums_(lang::select(other < part.block, other, -1), i, j);
        }
      }
    }
  }

  // A block's share of the steps of the shared tiles, which are counted through from tile to tile.
  lang::Expr begin_of(const lang::Expr& block) const { return block * share_; }
  lang::Expr end_of(const lang::Expr& block) const {
    return lang::min(begin_of(block) + share_, shared_tiles_ * span_);
  }

  lang::Expr turns_of(const lang::Expr& block) const {
    const auto begin = begin_of(block), end = end_of(block);
    return waves_ + lang::select(begin < end, (end - 1) / span_ - begin / span_ + 1, 0);
  }

  /// The waves come first, while the blocks are in step and share operands in L2. A share is taken backwards, so that
  /// the part that a later block waits for isn't behind a wait of its own.
  Part part_of(const lang::Expr& block, const lang::Expr& turn) const {
    const auto is_whole = turn < waves_;
    const auto shared_tile = (end_of(block) - 1) / span_ - (turn - waves_), origin = shared_tile * span_;
    const auto tile = lang::select(is_whole, turn * options_.blocks + block, waves_ * options_.blocks + shared_tile);
    // Tiles run down bands of some 2,048 rows, so that a wave is about square.
    const int band = lang::ceildiv(2048, options_.tile_m);
    const auto band_tiles = band * lang::max(columns_, 1), first_row = tile / band_tiles * band;
    const auto in_band = tile % band_tiles, height = lang::clamp(rows_ - first_row, 1, band);
    // Places that can't be negative let a tile's store overlap the next tile.
    return {.row = lang::max(first_row + in_band % height, 0) * options_.tile_m,
            .column = lang::max(in_band / height, 0) * options_.tile_n,
            .first_step = lang::select(is_whole, 0, lang::max(begin_of(block) - origin, 0)),
            .end_step = lang::select(is_whole, steps_, lang::min(end_of(block) - origin, steps_)),
            .block = block,
            .first_block = lang::select(is_whole, block, origin / share_)};
  }

  StreamKOptions options_;
  lang::Buffer partial_sums_;  ///< One place for each block, since only its share's last part is handed on.
  lang::Flags ready_;

  lang::Expr rows_ = lang::ceildiv(options_.m, options_.tile_m), columns_ = lang::ceildiv(options_.n, options_.tile_n);
  lang::Expr steps_ = lang::ceildiv(options_.k, options_.tile_k);
  lang::Expr waves_ = rows_ * columns_ / options_.blocks, shared_tiles_ = rows_ * columns_ % options_.blocks;

  // Blocks that cut all tiles at the same steps read the same operands at the same time, so L2 serves them. That is
  // worth a share that is a quarter longer.
  lang::Expr even_share_ = lang::max(lang::ceildiv(shared_tiles_ * steps_, options_.blocks), options_.least_steps);
  lang::Expr aligned_share_ =
      lang::max(lang::ceildiv(steps_, options_.blocks / lang::max(shared_tiles_, 1)), options_.least_steps);
  lang::Expr aligns_ = aligned_share_ - even_share_ < lang::max(even_share_ / 4, options_.least_steps);
  lang::Expr share_ = lang::select(aligns_, aligned_share_, even_share_);
  /// The steps that a shared tile counts as. With K = 0 it still needs a block, for its epilogue.
  lang::Expr span_ = lang::select(aligns_, lang::max(lang::ceildiv(steps_, share_), 1) * share_, steps_);
};

}  // namespace tilejit::blocks
