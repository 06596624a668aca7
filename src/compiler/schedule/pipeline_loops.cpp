#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/slice.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/layout/coalesced.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/schedule/pipeline_plan.hpp"
#include "compiler/schedule/slots.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// TMA stops only where the tensor does, so the consumers clear what it brought from past a `valid` count.
Block clear_past_valid(const std::vector<Copy>& copies, int threads, const Location& where) {
  Expr any_short = boolean(false);
  Block clearing;
  for (const Copy& copy : copies) {
    if (!has_valid(copy.source)) continue;
    const std::vector<int> shape = shape_of(copy.target);
    Parallel loop = make_loop("clear the end of " + copy.target.buffer->name, shape, [&](const Position& at) {
      const Stmt store(Store{copy.target.buffer, indices_at(copy.target, at), copy.pad}, where);
      return Block{{If{negation(within_valid(copy.source, at)), {store}, {}}, where}};
    });
    loop.layout = layout::coalesced_layout(shape, threads, 16 / size_of(copy.pad->dtype), count_of(shape) - 1);
    clearing.emplace_back(std::move(loop), where);
    Position last;
    for (const int extent : shape) last.push_back(integer(extent - 1));
    any_short = either(any_short, simplify(negation(within_valid(copy.source, last))));
  }
  if (is_false(any_short)) return {};
  clearing.emplace_back(Barrier{true}, where);
  return {{If{any_short, std::move(clearing), {}}, where}};
}

/// Fills whose tiles are needed over the same statements share a ring.
struct ChannelDraft {
  int first_use;
  int last_use;
  bool is_early;
  ChannelNode channel;
  Var slot;
  std::vector<Copy> copies;
  std::vector<Copy> loads;  ///< What this block's producer issues of them by TMA.
  std::vector<AsyncCopy> gathers;
  const AsyncCopy* last_copy = nullptr;
};

AsyncCopy running_ahead(AsyncCopy async, const Buffer& slots, const Var& slot) {
  async.copy = into_slot(async.copy, slots, slot);
  async.is_prefetched = true;
  return async;
}

/// A loop whose copies are prefetched by cp.async.
struct AsyncPipeline {
  int slots = 0;
  Var slot;
  std::vector<Buffer> tiles;
  std::map<const AsyncCopy*, AsyncCopy> copies;
};

/// Starts the copies of iteration number `iteration`, if it `exists`, as one group.
Block start_iteration(const For& loop, const AsyncPipeline& pipeline, const Expr& iteration, const Expr& exists,
                      const Location& where) {
  const Block copies = slice(loop.body, [&](const Stmt& stmt) {
    const auto copy = pipeline.copies.find(stmt.as<AsyncCopy>());
    return copy == pipeline.copies.end() ? std::nullopt : std::optional(Stmt(copy->second, stmt.where()));
  });
  const Expr index = loop.start + iteration;
  const Block placed = substitute(substitute(copies, loop.var, index), pipeline.slot, iteration % pipeline.slots);
  return {{If{exists, placed, {}}, where}, {AsyncCopyCommit{}, where}};
}

/// `rewritten` is the loop without the pipeline's copies.
Block with_async_copies(const For& original, const Stmt& rewritten, const AsyncPipeline& pipeline, bool proxy_fence) {
  const Location& where = rewritten.where();
  const int lead = pipeline.slots - 1;
  Block out;
  for (const Buffer& tile : pipeline.tiles) out.emplace_back(Claim{tile}, where);
  const Var early = make_index("early", lead);
  // Iterations are counted back from the end, since an index past it might overflow.
  const Expr exists = both(less(original.start, original.stop), less(ref(early), original.stop - original.start));
  out.emplace_back(
      For{early, integer(0), integer(lead), 0, start_iteration(original, pipeline, ref(early), exists, where)}, where);

  // One barrier both publishes this iteration's slot and frees the last iteration's.
  For loop = *rewritten.as<For>();
  const Expr iteration = ref(loop.var) - loop.start;
  Block body =
      start_iteration(original, pipeline, iteration + lead, less(integer(lead), loop.stop - ref(loop.var)), where);
  body.insert(body.begin(), {{AsyncCopyWait{lead - 1}, where},
                             {Barrier{.proxy_fence = proxy_fence, .frees = pipeline.tiles}, where}});
  body.emplace_back(Let{pipeline.slot, iteration % pipeline.slots}, where);
  loop.body.insert(loop.body.begin(), body.begin(), body.end());
  out.emplace_back(std::move(loop), where);
  return out;
}

class Pipeliner {
 public:
  Pipeliner(Schedule& schedule, std::vector<Fill> fills) : schedule_(schedule), fills_(std::move(fills)) {}

  /// Gives the producers.
  std::vector<Schedule> run() {
    const Block original = schedule_.kernel.body;
    schedule_.kernel.body = without_unused_lets(rewrite(original));
    std::vector<Schedule> producers;
    for (const auto& [is_early, work] : work_) {
      schedule_.channels.insert(schedule_.channels.end(), work.rings.begin(), work.rings.end());
      Schedule& producer = producers.emplace_back(schedule_);
      producer.group = {.role = schedule_.group.role, .is_producer = true, .is_early = is_early};
      const bool gathers = std::ranges::any_of(work.rings, &ChannelNode::gathered);
      producer.kernel.threads = gathers ? gathering_threads(schedule_) : layout::warp_size;
      producer.kernel.teams = 1;
      producer.kernel.body = producer_body(original, work.loads);
      producer.channels = work.rings;
      producer.fragment_layouts.clear();
      producer.remarks.clear();
      producer.asides.clear();
    }
    return producers;
  }

 private:
  using Loads = std::map<const AsyncCopy*, Block>;  ///< What a producer runs in place of each ring's last copy.
  struct ProducerWork {
    std::vector<Channel> rings;
    Loads loads;
  };

  /// The way to each fill, and the fill.
  static Block producer_body(const Block& original, const Loads& loads) {
    // `slice` takes one statement for another, so each fill passes through it as a branch.
    const Block sliced = slice_with_variables(original, [&](const Stmt& stmt) {
      const auto load = loads.find(stmt.as<AsyncCopy>());
      return load == loads.end() ? std::nullopt : std::optional(Stmt(If{boolean(true), load->second}, stmt.where()));
    });
    return expand_stmts(sliced, [](const Stmt& stmt, Block& out) {
      const auto* fill = stmt.as<If>();
      if (!fill || !is_true(fill->condition) || !fill->else_body.empty()) return out.push_back(stmt);
      out.insert(out.end(), fill->then_body.begin(), fill->then_body.end());
    });
  }

  Block rewrite(const Block& block) {
    // What each statement becomes. Inner loops go first, so that they keep the tiles that they pipeline.
    std::vector<Block> pieces;
    for (const Stmt& stmt : block) {
      const Stmt rewritten =
          stmt.as<Parallel>() ? stmt : map_blocks(stmt, [&](const Block& nested) { return rewrite(nested); });
      const auto pipeline = pipelines_.find(stmt.as<For>());
      pieces.push_back(pipeline == pipelines_.end() ? Block{rewritten}
                                                    : with_async_copies(*stmt.as<For>(), rewritten, pipeline->second,
                                                                        schedule_.target.has(Feature::tma)));
    }
    std::vector<ChannelDraft> drafts;
    for (int at = 0; at < count_of(block); ++at) {
      const auto fill = std::ranges::find_if(fills_, [&](const Fill& planned) { return planned.has(block[at]); });
      if (fill == fills_.end()) continue;
      pieces[at].clear();
      if (block[at].as<AsyncCopy>() == fill->copies.back()) take_out(*fill, at, pieces, drafts);
    }
    for (ChannelDraft& draft : drafts) finish(draft, pieces, block[draft.first_use].where());

    Block out;
    for (const Block& piece : pieces) out.insert(out.end(), piece.begin(), piece.end());
    return out;
  }

  /// Points the statements after the fill at its slot.
  void take_out(const Fill& fill, int at, std::vector<Block>& pieces, std::vector<ChannelDraft>& drafts) {
    std::vector<int> uses;
    for (int later = at + 1; later < count_of(pieces); ++later) {
      if (effects_of(pieces[later]).touched.contains(fill.tile())) uses.push_back(later);
    }
    if (uses.empty()) return;  // an inner pipeline overwrites the tile before any use

    const Buffer slots = make_slots(fill.tile(), fill.slots, schedule_);
    Var slot;
    if (fill.by_producer) {
      ChannelDraft& draft = draft_for(uses.front(), uses.back(), fill, std::span(pieces), at, drafts);
      slot = draft.slot;
      draft.channel.name += (draft.channel.tiles.empty() ? "" : "_") + fill.copies.front()->copy.source.buffer->name;
      draft.channel.tiles.push_back(slots);
      for (int part = 0; part < count_of(fill.copies); ++part) {
        const AsyncCopy& async = *fill.copies[part];
        if (fill.gathers()) {
          draft.gathers.push_back(running_ahead(async, slots, slot));
          continue;
        }
        draft.copies.push_back(into_slot(async.copy, slots, slot));
        draft.loads.push_back(into_slot(fill.shares.empty() ? async.copy : fill.shares[part], slots, slot));
      }
      for (const int use : uses)
        draft.channel.generic_access |= !fill.gathers() && has_generic_access(pieces[use], fill.tile());
      if (!fill.shares.empty()) draft.channel.multicast.push_back(slots);
      draft.last_copy = fill.copies.back();
    } else {
      AsyncPipeline& pipeline =
          pipelines_.try_emplace(fill.loop, AsyncPipeline{fill.slots, make_index("slot", fill.slots)}).first->second;
      slot = pipeline.slot;
      pipeline.tiles.push_back(slots);
      for (const AsyncCopy* async : fill.copies) pipeline.copies.emplace(async, running_ahead(*async, slots, slot));
    }
    bool is_copied_over = false;
    for (const int use : uses) {
      pieces[use] = redirect(pieces[use], fill.tile(), slots, {ref(slot)});
      is_copied_over |= any_stmt(pieces[use], [&](const Stmt& stmt) {
        return stmt.as<AsyncCopy>() && stmt.as<AsyncCopy>()->copy.target.buffer == slots;
      });
    }
    // Such a copy must have landed before the slot is filled again, even in an iteration that doesn't read it.
    if (is_copied_over) pieces[uses.back()].emplace_back(AsyncCopyWait{}, pieces[uses.back()].back().where());
  }

  /// Tiles that only pass to registers, one after the other, gain nothing from rings of their own.
  static bool is_brief(std::span<const Block> stretch) {
    return std::ranges::all_of(stretch, [](const Block& piece) {
      return std::ranges::all_of(piece, [](const Stmt& stmt) {
        return stmt.as<Parallel>() && std::ranges::none_of(effects_of(stmt).writes, is_memory);
      });
    });
  }

  static ChannelDraft& draft_for(int first_use, int last_use, const Fill& fill, std::span<const Block> pieces, int at,
                                 std::vector<ChannelDraft>& drafts) {
    for (ChannelDraft& draft : drafts) {
      if (draft.is_early != fill.is_early) continue;
      if (draft.first_use == first_use && draft.last_use == last_use) return draft;
      const int first = std::min(first_use, draft.first_use), last = std::max(last_use, draft.last_use);
      if (!fill.loop || first <= at || !is_brief(pieces.subspan(first, last - first + 1))) continue;
      draft.first_use = first;
      draft.last_use = last;
      return draft;
    }
    drafts.push_back({first_use, last_use, fill.is_early, {.slots = fill.slots}, make_index("slot", fill.slots)});
    return drafts.back();
  }

  void finish(ChannelDraft& draft, std::vector<Block>& pieces, const Location& where) {
    draft.channel.where = where;
    draft.channel.loaded_by_tma = !draft.loads.empty();
    draft.channel.gathered = !draft.gathers.empty();
    const auto writes_slot = [&](const Block& piece) {
      const BufferSet written = effects_of(piece).writes;
      return std::ranges::any_of(draft.channel.tiles, [&](const Buffer& tile) { return written.contains(tile); });
    };
    draft.channel.writer_fences =
        draft.channel.generic_access && draft.channel.multicast.empty() &&
        std::ranges::none_of(draft.copies, [](const Copy& copy) { return has_valid(copy.source); }) &&
        std::ranges::none_of(pieces, writes_slot);
    add_mbarriers(draft.channel, schedule_);
    ProducerWork& work = work_[draft.is_early];
    const Channel channel = work.rings.emplace_back(std::make_shared<const ChannelNode>(draft.channel));

    Block arrival = clear_past_valid(draft.copies, schedule_.kernel.threads, where);
    arrival.emplace(arrival.begin(), ChannelWait{channel, draft.slot}, where);
    pieces[draft.first_use].insert(pieces[draft.first_use].begin(), arrival.begin(), arrival.end());
    pieces[draft.last_use].emplace_back(ChannelRelease{channel}, where);

    ChannelAcquire acquire{channel, draft.slot};
    Block& fill = work.loads[draft.last_copy];
    for (Copy& copy : draft.loads) {
      for (Axis& axis : copy.source.axes) axis.valid = nullptr;
      const bool is_multicast = std::ranges::count(channel->multicast, copy.target.buffer) > 0;
      acquire.bytes += loaded_bytes(copy) * (is_multicast ? schedule_.kernel.cluster : 1);
      fill.emplace_back(BulkLoad{copy, channel, ref(draft.slot)}, copy.where);
    }
    for (AsyncCopy& gather : draft.gathers) {
      gather.channel = channel;
      gather.slot = ref(draft.slot);
      fill.emplace_back(gather, gather.copy.where);
    }
    fill.emplace(fill.begin(), std::move(acquire), draft.last_copy->copy.where);
    fill.emplace_back(ChannelCommit{channel}, draft.last_copy->copy.where);
  }

  Schedule& schedule_;
  std::vector<Fill> fills_;
  std::map<const For*, AsyncPipeline> pipelines_;
  std::map<bool, ProducerWork> work_;  ///< By whether the producer is early.
};

}  // namespace

void pipeline_loops(std::vector<Schedule>& groups, Allowance allowance) {
  std::vector<Schedule> producers;
  for (Schedule& role : groups)
    std::ranges::move(Pipeliner(role, plan_pipelines(role, allowance)).run(), std::back_inserter(producers));
  std::ranges::move(producers, std::back_inserter(groups));
}

}  // namespace tilejit::passes
