// A call is up to four kernels: the planner, one for each track, and the merge of the tiles whose keys were split.
#include "attention/paged_kernels.hpp"

#include <cmath>
#include <tilejit/blocks/partial_attention.hpp>

#include "attention/band.hpp"
#include "attention/paged_cache.hpp"
#include "attention/planner.hpp"

namespace tilejit::kernels {
namespace {

constexpr T::KernelOptions planner_options{.threads = planner_threads, .early_start = true};

BatchShape<T::Expr> shape_of(const PagedParameters& parameters, const T::Expr& tokens) {
  return {T::dynamic("batch"), tokens,
          T::min(T::dynamic("table width"), parameters.most_pages()) * parameters.page_size, T::sm_count()};
}

std::optional<T::Tensor> declare_starts(const PagedParameters& parameters) {
  return tensor_if(parameters.packed, "query_starts", {T::dynamic("batch") + 1}, T::i32);
}

/// What one of a lane's blocks takes of a tile: a KV head, and some of its rows.
struct BlockRows {
  BlockRows(const Track& track, const RowTile& tile, const T::Expr& block)
      : key_head(block / track.stacked),
        first((track.most_queries ? T::Expr(0) : tile.first_row) + block % track.stacked * track.tile.rows),
        count(T::min(tile.queries * track.group - first, track.tile.rows)),
        group_(track.group),
        is_one_query_(track.most_queries == 1),
        first_token_(tile.first_token) {}

  T::Expr query(const T::Expr& row) const { return is_one_query_ ? T::Expr(0) : (first + row) / group_; }
  T::Expr token(const T::Expr& row) const { return first_token_ + query(row); }
  T::Expr head(const T::Expr& row) const {
    return key_head * group_ + (is_one_query_ ? first + row : (first + row) % group_);
  }

  const T::Expr key_head, first, count;

 private:
  int group_;
  bool is_one_query_;
  T::Expr first_token_;
};

class Paged {
 public:
  Paged(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules)
      : parameters_(parameters), make_rules_(make_rules) {}

  void trace() const {
    if (!parameters_.plan) {
      for ([[maybe_unused]] auto block : T::Kernel(T::select(is_planned_ && shape_.batch > 0, 1, 0), planner_options))
        make_plan(plan_, batch_, parameters_.visibility);
    }
    std::vector<blocks::PartialAttention> partials;
    for (const TrackPlan& part : plan_.tracks()) {
      const Track& track = part.track;
      partials.emplace_back(blocks::SplitAttentionShape{track.lane_blocks(), track.tile.rows, heads_.value_size,
                                                        T::select(is_planned_, part.layout.slots, 0)});
      track.split == Track::Split::balanced ? trace_lanes(part, partials.back()) : trace_turns(part, partials.back());
    }
    trace_merge(partials);
  }

 private:
  /// Unless `is_planned_`, a block takes a whole sequence, which saves two kernels where the table is narrow.
  std::optional<T::Expr> planning_pays() const {
    if (parameters_.packed || parameters_.plan || parameters_.batch_invariant || parameters_.tuning.blocks != 0)
      return std::nullopt;
    // The two take as long as 8 tiles do, and half of the blocks keep the DRAM busy.
    const Track track = parameters_.tracks().front();
    const auto is_busy = shape_.batch >= T::ceildiv(shape_.sm_count / 2, track.lane_blocks());
    return shape_.capacity > T::select(is_busy, 16, 8) * track.tile.columns;
  }

  T::KernelOptions options_for(const Track& track) const {
    return {.threads = track.tile.threads(heads_), .order = T::BlockOrder::linear, .early_start = true};
  }

  T::Expr if_readable(const T::Expr& count) const {
    return parameters_.plan ? T::select(plan_.has_layout(), count, 0) : count;
  }

  void trace_lanes(const TrackPlan& part, const blocks::PartialAttention& partials) const {
    const Track& track = part.track;
    const auto lanes = T::select(is_planned_ && shape_.batch > 0, part.layout.lanes, shape_.batch);
    // With the loads of two blocks an SM in flight, lines that are evicted first go before they have been read.
    const auto read_once = lanes * track.lane_blocks() <= shape_.sm_count;
    // Heads are neighbours, so that a page is read at one time.
    for (auto [block, lane] : T::Persistent(track.lane_blocks(), lanes, options_for(track))) {
      const auto planned_or = [&](const T::Expr& planned, const T::Expr& plain) {
        return planning_pays_ ? T::select(is_planned_, planned, plain) : planned;
      };
      const auto first = planned_or(part.first_piece(lane), 0), end = planned_or(part.first_piece(lane + 1), 1);
      for (auto index : T::Serial(first, if_readable(end))) {
        const KeyPiece piece = part.piece(index);
        const RowTile tile{planned_or(piece.tile.sequence, lane), planned_or(piece.tile.first_token, lane),
                           parameters_.packed ? piece.tile.queries : T::Expr(1), 0};
        attend(track,
               {tile, planned_or(piece.from, 0), planned_or(piece.to, KeyPiece::whole), planned_or(piece.slot, -1),
                piece.has_bad_starts},
               block, read_once, partials);
      }
    }
  }

  void trace_turns(const TrackPlan& part, const blocks::PartialAttention& partials) const {
    const Track& track = part.track;
    const auto blocks = T::select(part.layout.sequences > 0, part.layout.blocks, 0);
    for (auto block : T::Kernel(blocks, options_for(track))) {
      const auto count = if_readable(part.piece_count()) * track.lane_blocks();
      // Every other round runs backwards, which evens out pieces that get shorter and shorter.
      const auto place_in = [&](const T::Expr& round) { return T::select(round % 2 == 0, block, blocks - 1 - block); };
      const auto full_rounds = count / blocks;
      for (auto round : T::Serial(full_rounds + (place_in(full_rounds) < count % blocks))) {
        const auto turn = round * blocks + place_in(round);
        attend(track, part.piece(turn / track.lane_blocks()), turn % track.lane_blocks(), false, partials);
      }
    }
  }

  void attend(const Track& track, const KeyPiece& piece, const T::Expr& block, const T::Expr& read_once,
              const blocks::PartialAttention& partials) const {
    const Visibility& visibility = parameters_.visibility;
    const int columns = track.tile.columns;
    const T::Expr &sequence = piece.tile.sequence, &queries = piece.tile.queries;
    const BlockRows rows(track, piece.tile, block);
    const T::Expr length = batch_.length(sequence);
    const Band band(visibility, queries, length, inputs_.key_ranges, sequence);
    const PagedCache::Keys keys{sequence, rows.key_head, band.first(0), band.range_end()};

    const auto first_query = rows.query(0), last_query = rows.query(rows.count - 1);
    const auto first_seen = band.first(first_query), end_seen = band.end(last_query);
    const auto origin = first_seen / columns;
    const auto tiles = T::select(end_seen > first_seen, T::ceildiv(end_seen, columns) - origin, 0);
    const auto first_tile = origin + KeyPiece::tiles_before(piece.from, tiles);
    const auto end_tile = origin + KeyPiece::tiles_before(piece.to, tiles);

    const RunningAttention running(heads_, inputs_, track.tile, rows.key_head);
    load_queries(track, rows, running);
    const auto lacks_page = cache_.lacks_page(
        {sequence, rows.key_head, T::max(first_tile * columns, first_seen), T::min(end_tile * columns, end_seen)},
        track.tile.threads(heads_));
    running.add_sinks([&](const T::Expr& i) { return rows.head(i); }, piece.to == KeyPiece::whole);
    // Last keys first: the iteration that the compiler peels is then the one that needs a mask.
    for (auto step : T::Pipelined(end_tile - first_tile, {.num_stages = track.tile.stages})) {
      const auto first_key = (end_tile - 1 - step) * columns;
      const auto is_picked = [&](const T::Expr& query) -> T::Expr {
        const int side = visibility.mask_block;
        return (*inputs_.block_mask)(sequence, rows.key_head, query / side, first_key / side);
      };
      const auto meet_keys = [&](const T::Expr& is_partly_picked) {
        const auto within = [&](const T::Expr& low, const T::Expr& high, const T::Expr& first, const T::Expr& end) {
          return high < end - first_key && low >= first - first_key;
        };
        cache_.load(running, keys, first_key, read_once);
        running.find_scores({
            .position = [&](const T::Expr& i, const T::Expr& j) -> ScorePosition {
              return {
                  sequence, rows.head(i), rows.query(i), first_key + j, queries, length, band.own_key(rows.query(i))};
            },
            .is_visible =
                [&](const T::Expr& i, const T::Expr& j) {
                  const auto in_band = within(j, j, band.first(rows.query(i)), band.end(rows.query(i)));
                  return inputs_.block_mask ? in_band && is_picked(rows.query(i)) : in_band;
                },
            .hides_some = lacks_page || is_partly_picked ||
                          !within(0, columns - 1, band.first(last_query), band.end(first_query)),
            .after_hiding =
                [&] {
                  T::If(lacks_page, [&] { cache_.spoil_missing_keys(running, sequence, first_key, rows.count); });
                  if (inputs_.rules.mask) return;
                  inputs_.block_mask ? running.clear_unseen_values(rows.count)
                                     : cache_.clear_early_values(running, keys, first_key);
                },
        });
        if (inputs_.rules.mask) running.clear_unseen_values(rows.count);
        running.add_values();
      };
      if (inputs_.block_mask) {
        // A tile's queries lie in at most this many of the mask's blocks.
        const int spanned = T::ceildiv(T::ceildiv(track.tile.rows, track.group), visibility.mask_block) + 1;
        std::optional<T::Expr> picked(0);
        for (int next = 0; next < spanned; ++next)
          picked.emplace(*picked + is_picked(T::min(first_query + next * visibility.mask_block, last_query)));
        T::If(*picked > 0, [&] { meet_keys(*picked < spanned); });
      } else {
        meet_keys(false);
      }
    }
    if (parameters_.packed) T::If(piece.has_bad_starts, [&] { T::fill(running.softmax.total, NAN); });
    running.finish();
    T::If(piece.slot >= 0, [&] {
      partials.store(running.softmax, running.out, block, T::slice(0, track.tile.rows, {.valid = rows.count}),
                     piece.slot);
    }).Else([&] { store(rows, running); });
  }

  void load_queries(const Track& track, const BlockRows& rows, const RunningAttention& running) const {
    const int height = track.tile.rows, width = running.q.shape()[1];
    if (track.most_queries == 1)
      return T::copy(q_(rows.token(0), T::slice(rows.head(0), height), T::slice(0, width)), running.q);
    for (auto [i, j] : T::Parallel(height, width))
      running.q(i, j) = q_(T::select(i < rows.count, rows.token(i), -1), rows.head(i), j);
  }

  void store(const BlockRows& rows, const RunningAttention& running) const {
    const int height = running.out.shape()[0];
    const auto token_of = [&](const T::Expr& i) { return T::select(i < rows.count, rows.token(i), -1); };
    for (auto [i, j] : T::Parallel(height, running.value_width)) out_(token_of(i), rows.head(i), j) = running.out(i, j);
    if (!log_sum_exp_) return;
    for (auto i : T::Parallel(height)) (*log_sum_exp_)(token_of(i), rows.head(i)) = running.softmax.log_sum_exp(i);
  }

  void trace_merge(const std::vector<blocks::PartialAttention>& partials) const {
    constexpr int threads = blocks::PartialAttention::merge_threads, blocks_per_sm = 8;
    // Blocks that can have no work would only keep the next kernel from starting beside this one.
    std::optional<T::Expr> most(1);
    for (const TrackPlan& part : plan_.tracks()) {
      const auto merges =
          part.track.most_queries ? T::min(part.layout.merges, part.layout.sequences) : part.layout.merges;
      most.emplace(*most + T::min(merges, shape_.sm_count * blocks_per_sm) * std::min(units_of(part.track), 1024));
    }
    const auto blocks = T::select(is_planned_ && shape_.batch > 0, T::min(*most, shape_.sm_count * blocks_per_sm), 0);
    for (auto block : T::Kernel(blocks, {.threads = threads, .early_start = true})) {
      const auto merge_all = [&] {
        for (std::size_t index = 0; index < partials.size(); ++index)
          merge(plan_.tracks()[index], partials[index], block, blocks);
      };
      if (parameters_.plan) {
        T::If(plan_.fits(batch_.query_starts, threads), merge_all).Else([&] { spoil_all(block, blocks); });
      } else {
        merge_all();
      }
    }
  }

  int merged_width() const { return heads_.value_size > 128 ? 256 : 128; }
  int merged_parts() const { return T::ceildiv(heads_.value_size, merged_width()); }
  int units_of(const Track& track) const {
    const int height = parameters_.packed ? track.tile.rows : std::min(track.tile.rows, track.group);
    return height * track.lane_blocks() * merged_parts();
  }

  /// A block merges a unit at a time: some columns of one row. Rows count slowest, since the last ones may not exist.
  void merge(const TrackPlan& part, const blocks::PartialAttention& partials, const T::Expr& block,
             const T::Expr& blocks) const {
    const Track& track = part.track;
    if (track.split == Track::Split::never) return;
    const int parts = merged_parts();
    const T::Expr merges = part.merge_count();
    for (auto round : T::Serial(T::ceildiv(merges * units_of(track) - block, blocks))) {
      const auto unit = round * blocks + block, column = unit % parts * merged_width();
      const auto lane_block = unit / parts % track.lane_blocks(), rest = unit / (parts * track.lane_blocks());
      const Merge merge = part.merge(rest % merges);
      const BlockRows rows(track, merge.tile, lane_block);
      const auto row = rest / merges;
      T::If(row < rows.count, [&] {
        const auto merged = partials.merge({lane_block, row, merge.first_slot, merge.slots, column, merged_width()},
                                           RunningAttention::scale_for(heads_, inputs_.rules));
        T::copy(merged.out, out_(rows.token(row), rows.head(row), column));
        if (log_sum_exp_)
          T::If(column == 0, [&] { (*log_sum_exp_)(rows.token(row), rows.head(row)) = merged.log_sum_exp; });
      });
    }
  }

  void spoil_all(const T::Expr& block, const T::Expr& blocks) const {
    for (auto round : T::Serial(T::ceildiv(shape_.tokens * heads_.count - block, blocks))) {
      const auto row = round * blocks + block;
      T::fill(out_(row / heads_.count, row % heads_.count, T::all), NAN);
      if (log_sum_exp_) (*log_sum_exp_)(row / heads_.count, row % heads_.count) = NAN;
    }
  }

  T::Buffer declare_plan(const T::Extents& shape) const {
    return parameters_.plan ? T::Tensor("plan", shape, T::i32) : T::alloc_global(shape, T::i32, "plan");
  }

  const PagedAttentionParameters& parameters_;
  const MakeAttentionRules& make_rules_;
  const Heads& heads_ = parameters_.heads;
  const BatchShape<T::Expr> shape_ = shape_of(parameters_, T::dynamic(parameters_.packed ? "tokens" : "batch"));
  /// From the shapes alone, which a captured graph fixes.
  const std::optional<T::Expr> planning_pays_ = planning_pays();
  const T::Expr is_planned_ = planning_pays_.value_or(true);

  const T::Tensor q_{"q", {shape_.tokens, heads_.count, heads_.size}, heads_.dtype};
  const PagedCache cache_{parameters_, shape_.batch, T::dynamic("table width")};
  const T::Tensor lengths_{"lengths", {shape_.batch}, T::i32};
  const T::Tensor out_{"out", {shape_.tokens, heads_.count, heads_.value_size}, heads_.dtype, {.exclusive = true}};
  const std::optional<T::Tensor> log_sum_exp_ =
      tensor_if(parameters_.log_sum_exp, "log_sum_exp", {shape_.tokens, heads_.count}, T::f32);
  const PagedBatch batch_{shape_, lengths_, declare_starts(parameters_)};
  const Plan plan_{parameters_.tracks(), shape_, [this](const T::Extents& shape) { return declare_plan(shape); }};
  const SideInputs inputs_{
      heads_, parameters_.visibility, shape_.batch,
      [this] {
        return T::Extents{shape_.batch, heads_.key_count, T::dynamic("query blocks"), T::dynamic("key blocks")};
      },
      make_rules_};
};

}  // namespace

void trace_paged(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  Paged(parameters, make_rules).trace();
}

void trace_plan(const PlanAttentionParameters& parameters) {
  const T::Tensor block_table("block_table", {T::dynamic("batch"), T::dynamic("table width")}, T::i32);
  const T::Tensor lengths("lengths", {T::dynamic("batch")}, T::i32);
  const T::Scalar tokens("tokens", T::i32);
  const PagedBatch batch{shape_of(parameters, tokens), lengths, declare_starts(parameters)};
  const Plan plan(parameters.tracks(), batch.shape,
                  [](const T::Extents& shape) { return T::Tensor("plan", shape, T::i32); });
  for ([[maybe_unused]] auto block : T::Kernel(1, planner_options)) {
    make_plan(plan, batch, parameters.visibility);
    plan.sign(batch.query_starts, planner_threads);
  }
}

}  // namespace tilejit::kernels
