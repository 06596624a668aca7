#include <algorithm>
#include <limits>

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int forever = std::numeric_limits<int>::max();

/// Smaller tiles keep their space: reusing it would save little and cost a barrier.
constexpr int smallest_reused = 256;

/// Statements are numbered in program order; both ends are included.
struct Span {
  int first = 0;
  int last = 0;
  bool meets(const Span& other) const { return first <= other.last && other.first <= last; }
};

struct Lifetime {
  Buffer tile;
  Span span;
  int defined_until = -1;  ///< If the first use overwrites the tile, the end of that use's block.
};

class Lifetimes {
 public:
  explicit Lifetimes(const Schedule& schedule) {
    number(schedule.kernel.body);
    for (const Channel& channel : schedule.channels) {
      if (channel->written_by_role) continue;
      // The producer starts with the kernel.
      for (const Buffer& tile : channel->tiles) use(tile).span.first = 0;
      use(channel->barriers).span = {0, forever};
    }
    for (Lifetime& lifetime : all_) {
      if (schedule.shared_layouts.at(lifetime.tile).bytes() < smallest_reused) lifetime.span = {0, forever};
      for (const Span& loop : loops_) extend(lifetime, loop);
    }
  }

  std::vector<Lifetime> take() { return std::move(all_); }

 private:
  Lifetime& use(const Buffer& tile) {
    const auto [entry, is_new] = index_.try_emplace(tile, all_.size());
    if (is_new) all_.push_back({tile, {position_, position_}});
    return all_[entry->second];
  }

  void number(const Block& block) {
    std::vector<Buffer> defined_here;
    for (const Stmt& stmt : block) {
      const int start = ++position_;
      if (const auto* loop = stmt.as<For>()) {
        number(loop->body);
        loops_.push_back({start, position_});
      } else if (const auto* branch = stmt.as<If>()) {
        number(branch->then_body);
        number(branch->else_body);
      } else {
        for (const Buffer& tile : effects_of(stmt).touched) {
          if (tile->space != Space::shared) continue;
          if (!index_.contains(tile) && overwrites(stmt, tile)) defined_here.push_back(tile);
          use(tile).span.last = position_;
        }
        if (const auto* store = stmt.as<BulkStore>(); store && store->lingers) use(store->scratch).span = {0, forever};
        if (const auto* reduce = stmt.as<ClusterReduce>())
          use(reduce->inbox).span = use(reduce->barriers).span = {0, forever};
      }
    }
    for (const Buffer& tile : defined_here) use(tile).defined_until = position_;
  }

  /// A tile lives throughout a loop that uses it, unless each iteration makes it anew.
  static void extend(Lifetime& lifetime, const Span& loop) {
    Span& span = lifetime.span;
    const bool made_each_iteration = span.first > loop.first && span.last <= lifetime.defined_until;
    if (span.meets(loop) && !made_each_iteration)
      span = {std::min(span.first, loop.first), std::max(span.last, loop.last)};
  }

  std::vector<Lifetime> all_;
  std::map<Buffer, std::size_t> index_;
  std::vector<Span> loops_;  ///< Inner loops first.
  int position_ = 0;
};

/// A small tile that no TMA moves needs only the alignment of a thread's widest access.
int alignment_of(const Buffer& tile, const Schedule& schedule) {
  constexpr int vector_bytes = 16;
  const layout::SharedLayout& layout = schedule.shared_layouts.at(tile);
  const auto moves = [&](const Stmt& stmt) {
    return (stmt.as<BulkLoad>() || stmt.as<BulkStore>()) && effects_of(stmt).touched.contains(tile);
  };
  const bool is_small = layout.slots == 0 && layout.swizzle_bytes() == 0 && layout.bytes() < layout.alignment();
  return is_small && !any_stmt(schedule.kernel.body, moves) ? vector_bytes : layout.alignment();
}

/// Places the tiles after the `shared_bytes` that are taken.
void place(std::vector<Lifetime> lifetimes, Schedule& schedule) {
  const std::int64_t start = schedule.shared_bytes;
  const auto layout_of = [&](const Lifetime& lifetime) -> auto& { return schedule.shared_layouts.at(lifetime.tile); };
  const auto offset_of = [&](const Lifetime& lifetime) { return schedule.shared_offsets.at(lifetime.tile); };
  std::ranges::stable_sort(lifetimes, std::greater{},
                           [&](const Lifetime& lifetime) { return layout_of(lifetime).bytes(); });

  std::vector<Lifetime> placed;  // by offset
  for (const Lifetime& lifetime : lifetimes) {
    const layout::SharedLayout& layout = layout_of(lifetime);
    const int alignment = alignment_of(lifetime.tile, schedule);
    std::int64_t offset = round_up<std::int64_t>(start, alignment);
    for (const Lifetime& other : placed) {
      if (!other.span.meets(lifetime.span) || offset + layout.bytes() <= offset_of(other)) continue;
      offset = std::max(offset, round_up<std::int64_t>(offset_of(other) + layout_of(other).bytes(), alignment));
    }
    schedule.shared_offsets[lifetime.tile] = offset;
    schedule.shared_bytes = std::max(schedule.shared_bytes, offset + layout.bytes());
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), lifetime);
  }
}

/// The rings serve all teams, and every other tile is repeated for each.
void place_for_teams(const std::vector<Lifetime>& lifetimes, Schedule& schedule) {
  std::vector<Lifetime> common;
  std::vector<Lifetime> own;
  int alignment = 1;
  for (const Lifetime& lifetime : lifetimes) {
    if (std::ranges::any_of(schedule.channels, [&](const Channel& channel) {
          return lifetime.tile == channel->barriers || std::ranges::count(channel->tiles, lifetime.tile) > 0;
        })) {
      common.push_back({lifetime.tile, {0, forever}});
      continue;
    }
    own.push_back(lifetime);
    schedule.team_tiles.insert(lifetime.tile);
    alignment = std::max(alignment, schedule.shared_layouts.at(lifetime.tile).alignment());
  }
  place(own, schedule);
  schedule.team_bytes = static_cast<int>(round_up<std::int64_t>(schedule.shared_bytes, alignment));
  schedule.shared_bytes = std::int64_t{schedule.team_bytes} * schedule.kernel.teams;
  place(common, schedule);
}

void allocate_own(Schedule& schedule) {
  std::vector<Lifetime> lifetimes = Lifetimes(schedule).take();
  std::erase_if(lifetimes, [&](const Lifetime& lifetime) { return schedule.block.exchanged.contains(lifetime.tile); });
  schedule.team ? place_for_teams(lifetimes, schedule) : place(lifetimes, schedule);
}

}  // namespace

void allocate_shared(std::vector<Schedule>& groups) {
  std::map<Buffer, std::int64_t> offsets;
  std::int64_t taken = 0;
  std::vector<std::pair<Buffer, const layout::SharedLayout*>> exchanged;
  for (const Schedule& group : groups) {
    for (const Buffer& tile : group.block.exchanged) {
      const auto layout = group.shared_layouts.find(tile);
      if (layout != group.shared_layouts.end() && offsets.emplace(tile, 0).second)
        exchanged.emplace_back(tile, &layout->second);
    }
  }
  std::ranges::stable_sort(exchanged, std::greater{}, [](const auto& tile) { return tile.second->alignment(); });
  for (const auto& [tile, layout] : exchanged) {
    offsets[tile] = round_up<std::int64_t>(taken, layout->alignment());
    taken = offsets[tile] + layout->bytes();
  }
  for (Schedule& group : groups) {
    if (group.group.is_producer) continue;  // its rings are placed with their readers' tiles
    group.shared_bytes = taken;
    allocate_own(group);
    taken = group.shared_bytes;
    offsets.merge(group.shared_offsets);
  }
  for (Schedule& group : groups) {
    group.shared_offsets = offsets;
    group.shared_bytes = taken;
  }
}

}  // namespace tilejit::passes
