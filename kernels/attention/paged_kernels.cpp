// A call is up to four kernels: the planner, one for each track, and the merge of the tiles whose keys were split.
#include "attention/paged_kernels.hpp"

#include <bit>
#include <cmath>

#include "attention/lane_plan.hpp"
#include "attention/latent_roles.hpp"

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

class Paged {
 public:
  Paged(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules)
      : parameters_(parameters), make_rules_(make_rules) {}

  void trace() const {
    if (!parameters_.plan && !lanes_plan()) {
      for ([[maybe_unused]] auto block : T::Kernel(T::min(shape_.batch, 1), planner_options))
        make_plan(plan_, batch_, parameters_.visibility);
    }
    std::vector<blocks::PartialAttention> partials;
    for (const TrackPlan& part : plan_.tracks()) {
      const Track& track = part.track;
      partials.emplace_back(blocks::SplitAttentionShape{track.lane_blocks(), track.tile.rows, heads_.value_size,
                                                        T::select(splits_, part.layout.slots, 0)});
      track.split == Track::Split::balanced ? trace_lanes(part, partials.back()) : trace_turns(part, partials.back());
    }
    trace_merge(partials);
  }

 private:
  bool lanes_plan() const { return !parameters_.packed && !parameters_.plan && !parameters_.batch_invariant; }

  /// Otherwise a block takes a whole sequence, which saves the merge where the table is narrow.
  T::Expr splitting_pays() const {
    if (!lanes_plan() || parameters_.tuning.blocks != 0) return true;
    // The merge takes as long as several tiles do, and half of the blocks keep the DRAM busy.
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
    const auto lanes = T::select(splits_ && shape_.batch > 0, part.layout.lanes, shape_.batch);
    // With the loads of two blocks an SM in flight, lines that are evicted first go before they have been read.
    const auto read_once = lanes * track.lane_blocks() <= shape_.sm_count;
    // Heads are neighbours, so that a page is read at one time.
    for (auto [block, lane] : T::Persistent(track.lane_blocks(), lanes, options_for(track))) {
      const auto for_each_piece = [&, block = block, lane = lane](bool leads, const auto& visit) {
        const auto take = [&](const KeyPiece& piece) { visit({tensors_, track, partials, piece, block}); };
        if (lanes_plan())
          return LanePlan(part, batch_, parameters_.visibility, lane, splits_)
              .for_each_piece(leads ? std::optional(block == 0) : std::nullopt, take);
        for (auto index : T::Serial(part.first_piece(lane), if_readable(part.first_piece(lane + 1)))) {
          const KeyPiece piece = part.piece(index);
          take({{piece.tile.sequence, piece.tile.first_token, parameters_.packed ? piece.tile.queries : T::Expr(1), 0},
                piece.from,
                piece.to,
                piece.slot,
                piece.has_bad_starts});
        }
      };
      attend(track, for_each_piece, read_once);
    }
  }

  void trace_turns(const TrackPlan& part, const blocks::PartialAttention& partials) const {
    const Track& track = part.track;
    const auto blocks = T::select(part.layout.sequences > 0, part.layout.blocks, 0);
    for (auto block : T::Kernel(blocks, options_for(track))) {
      const auto for_each_piece = [&](bool /*leads*/, const auto& visit) {
        const auto count = if_readable(part.piece_count()) * track.lane_blocks();
        // Every other round runs backwards, which evens out pieces that get shorter and shorter.
        const auto place_in = [&](const T::Expr& round) {
          return T::select(round % 2 == 0, block, blocks - 1 - block);
        };
        const auto full_rounds = count / blocks;
        for (auto round : T::Serial(full_rounds + (place_in(full_rounds) < count % blocks))) {
          const auto turn = round * blocks + place_in(round);
          visit({tensors_, track, partials, part.piece(turn / track.lane_blocks()), turn % track.lane_blocks()});
        }
      };
      attend(track, for_each_piece, false);
    }
  }

  void attend(const Track& track, const PieceWalk& for_each_piece, const T::Expr& read_once) const {
    if (parameters_.suits_roles(track.tile) && !inputs_.rules.mask)
      return attend_by_roles(heads_, track.tile, for_each_piece);
    for_each_piece(true, [&](const PagedPiece& piece) { attend_in_one_loop(piece, read_once); });
  }

  void attend_in_one_loop(const PagedPiece& piece, const T::Expr& read_once) const {
    const TileShape& tile = piece.track.tile;
    const RunningAttention running(heads_, inputs_, tile, piece.rows.key_head);
    running.take_queries([&](const T::Tile& q) { piece.load_queries(q, 0); });
    const auto lacks_page = piece.lacks_page(tile.threads(heads_));
    piece.add_sinks(running);
    for (auto step : T::Pipelined(piece.steps(), {.num_stages = tile.stages})) {
      const auto first_key = piece.first_key(step);
      const auto meet_keys = [&](const T::Expr& is_partly_picked) {
        cache_.load(running, piece.keys, first_key, read_once);
        running.find_scores(piece.step_at(first_key, running.scores, lacks_page, is_partly_picked, [&] {
          if (inputs_.rules.mask) return;
          inputs_.block_mask ? running.clear_unseen_values(piece.rows.count)
                             : cache_.clear_early_values(running, piece.keys, first_key);
        }));
        if (inputs_.rules.mask) running.clear_unseen_values(piece.rows.count);
        running.add_values();
      };
      inputs_.block_mask ? piece.if_picked(first_key, meet_keys) : meet_keys(false);
    }
    piece.spoil_if_bad(running.softmax);
    running.finish();
    piece.store(running.out, 0);
    piece.store(running.softmax);
  }

  void trace_merge(const std::vector<blocks::PartialAttention>& partials) const {
    constexpr int threads = blocks::PartialAttention::merge_threads, blocks_per_sm = 8;
    // Blocks that can have no work would only keep the next kernel from starting beside this one.
    std::optional<T::Expr> most(1);
    for (const TrackPlan& part : plan_.tracks()) {
      most.emplace(*most +
                   T::min(most_merges(part), shape_.sm_count * blocks_per_sm) * std::min(units_of(part.track), 1024));
    }
    const auto blocks = T::select(splits_ && shape_.batch > 0, T::min(*most, shape_.sm_count * blocks_per_sm), 0);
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

  static T::Expr most_merges(const TrackPlan& part) {
    return part.track.most_queries ? T::min(part.layout.merges, part.layout.sequences) : part.layout.merges;
  }
  int units_of(const Track& track) const {
    const int height = parameters_.packed ? track.tile.rows : std::min(track.tile.rows, track.group);
    return height * track.lane_blocks();
  }

  /// A block merges one row at a time. Rows count slowest, since the last ones may not exist.
  void merge(const TrackPlan& part, const blocks::PartialAttention& partials, const T::Expr& block,
             const T::Expr& blocks) const {
    const Track& track = part.track;
    if (track.split == Track::Split::never) return;
    const int width = static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::max(heads_.value_size, blocks::PartialAttention::merge_threads))));
    // The most that there can be is known without a load, so that the count and the first merge arrive together.
    const T::Expr count = part.merge_count(), merges = lanes_plan() ? most_merges(part) : count;
    for (auto round : T::Serial(T::ceildiv(merges * units_of(track) - block, blocks))) {
      const auto unit = round * blocks + block;
      const auto lane_block = unit % track.lane_blocks(), rest = unit / track.lane_blocks();
      const Merge merge = part.merge(rest % merges);
      const BlockRows rows(track, merge.tile, lane_block);
      const auto row = rest / merges;
      T::If(rest % merges < count && row < rows.count, [&] {
        const auto merged = partials.merge({lane_block, row, merge.first_slot, merge.slots, 0, width},
                                           RunningAttention::scale_for(heads_, inputs_.rules));
        T::copy(merged.out, out_(rows.token(row), rows.head(row), 0));
        if (log_sum_exp_) (*log_sum_exp_)(rows.token(row), rows.head(row)) = merged.log_sum_exp;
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
  const T::Expr splits_ = splitting_pays();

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
  const PagedTensors tensors_{parameters_, q_, out_, log_sum_exp_, cache_, batch_, inputs_};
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
