#include <algorithm>
#include <set>

#include "base/math.hpp"
#include "compiler/analysis/sweeps.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/layout/coalesced.hpp"
#include "compiler/layout/reduction.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/select/digit_map.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;
using layout::FragmentLayout;

/// A plain access, along which a layout can travel between a loop and a fragment.
struct Link {
  Buffer fragment;
  std::vector<int> dims;
  bool one_to_one;
};

struct Loop {
  const Parallel* node;
  std::vector<ElementAccess> accesses;
  std::vector<Link> links;  ///< Writes first: a write must reach every replica, while a read needs only one.
  std::optional<FragmentLayout> layout;
  std::vector<std::pair<Buffer, DigitMap>> weak_links;  ///< Followed only once no plain one is left.
};

/// The narrowest and the widest element that loops of one shape move through memory.
struct ElementSizes {
  int narrowest = 16;
  int widest = 1;
};

FragmentLayout loop_layout_from(const FragmentLayout& fragment, const Link& link, int rank) {
  std::vector<int> fragment_dims(rank, -1);
  for (int dim = 0; dim < count_of(link.dims); ++dim) {
    if (link.dims[dim] >= 0) fragment_dims[link.dims[dim]] = dim;
  }
  return layout::project(fragment, fragment_dims);
}

/// The loop dimension along which its first global access, or else its first shared one, is contiguous.
int inner_dim_of(const Loop& loop) {
  const int last = count_of(loop.node->vars) - 1;
  for (const Space space : {Space::global, Space::shared}) {
    for (const ElementAccess& access : loop.accesses) {
      if (access.buffer->space != space || access.indices.empty()) continue;
      const auto varies = [&](int dim) {
        return loop.node->extents[dim] == 1 || std::ranges::any_of(access.indices, [&](const Expr& index) {
                 return uses(index, loop.node->vars[dim]);
               });
      };
      int inner = -1;
      bool is_broadcast = false;
      for (int dim = 0; dim <= last; ++dim) {
        is_broadcast |= !varies(dim);
        if (loop.node->extents[dim] > 1 && uses(access.indices.back(), loop.node->vars[dim])) inner = dim;
      }
      if (inner >= 0 && !is_broadcast) return inner;
    }
  }
  return last;
}

/// The tensor or shared tile, if the loop only moves a matrix between that and a fragment.
Buffer moved_memory(const Loop& loop) {
  if (loop.node->vars.size() != 2 || loop.accesses.size() != 2 || loop.links.size() != 1 || !loop.links[0].one_to_one ||
      loop.links[0].dims.size() != 2)
    return nullptr;
  const Buffer& other = loop.accesses[loop.accesses[0].buffer == loop.links[0].fragment ? 1 : 0].buffer;
  return is_memory(other) ? other : nullptr;
}

class Inference {
 public:
  explicit Inference(Schedule& schedule)
      : fragments_(schedule.fragment_layouts), schedule_(schedule), threads_(schedule.kernel.threads) {
    for_each_stmt(schedule.kernel.body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<Parallel>()) add_loop(*loop);
      if (const auto* reduce = stmt.as<FragmentReduce>()) {
        reductions_.push_back(reduce);
        derived_.insert(reduce->target);
      }
    });
    watch_fragments();
    propagate();
    seed_largest_first();
    for (const Buffer& buffer : effects_of(schedule.kernel.body).touched) {
      if (buffer->space == Space::fragment) seed(buffer);
    }
  }

  /// The layouts of the loops, in program order.
  FragmentLayout next_loop_layout() {
    const Loop& loop = loops_[next_++];
    FragmentLayout steps = loop.layout.value();
    if (loop.node->layout || !moved_memory(loop)) return steps;
    // A thread that has neighbours along several dimensions goes through those of the memory first.
    const auto run = std::ranges::find_if(steps.registers, [&](const layout::Digit& digit) {
      return digit.dim == inner_dim_of(loop) && digit.stride == 1;
    });
    if (run != steps.registers.end()) std::rotate(steps.registers.begin(), run, run + 1);
    return steps;
  }

 private:
  void add_loop(const Parallel& node) {
    Loop loop{.node = &node, .accesses = element_accesses(node.body), .layout = node.layout};
    for (const ElementAccess& access : loop.accesses) {
      if (access.buffer->space == Space::fragment) {
        const auto dims = plain_dims(access, node);
        const bool one_to_one = dims && is_one_to_one(access, node);
        if (const auto map = dims ? std::nullopt : DigitMap::of(access, node))
          loop.weak_links.emplace_back(access.buffer, *map);
        if (!dims || (access.write && !one_to_one)) continue;
        loop.links.insert(access.write ? loop.links.begin() : loop.links.end(), {access.buffer, *dims, one_to_one});
      } else if (access.buffer->space != Space::local && !node.vars.empty() && !access.indices.empty() &&
                 uses(access.indices.back(), node.vars[inner_dim_of(loop)])) {
        ElementSizes& sizes = sizes_[node.extents];
        sizes.narrowest = std::min(sizes.narrowest, size_of(access.buffer->dtype));
        sizes.widest = std::max(sizes.widest, size_of(access.buffer->dtype));
      }
    }
    if (!loop.weak_links.empty()) weakly_linked_.push_back(loops_.size());
    loops_.push_back(std::move(loop));
  }

  void watch_fragments() {
    std::size_t user = 0;
    for (const Loop& loop : loops_) {
      for (const Link& link : loop.links) users_[link.fragment].push_back(user);
      woken_.insert(user++);
    }
    for (const FragmentReduce* reduce : reductions_) {
      users_[reduce->source].push_back(user);
      woken_.insert(user++);
    }
  }

  void give(const Buffer& fragment, const FragmentLayout& layout) {
    if (!fragments_.emplace(fragment, layout).second) return;
    const std::vector<std::size_t>& users = users_[fragment];
    woken_.insert(users.begin(), users.end());
  }

  void spread(Loop& loop, FragmentLayout layout) {
    for (const Link& link : loop.links) {
      if (!derived_.contains(link.fragment)) give(link.fragment, layout::project(layout, link.dims));
    }
    loop.layout = std::move(layout);
  }

  void pull(Loop& loop) {
    for (const Link& link : loop.links) {
      const auto known = fragments_.find(link.fragment);
      if (link.one_to_one && known != fragments_.end()) {
        return spread(loop, loop_layout_from(known->second, link, count_of(loop.node->vars)));
      }
    }
  }

  void derive(const FragmentReduce& reduce) {
    const auto source = fragments_.find(reduce.source);
    if (source != fragments_.end()) give(reduce.target, layout::reduced(source->second, reduce.dim));
  }

  /// Returns whether that gave a loop or a fragment its layout.
  bool follow_weak_links(Loop& loop) {
    for (const auto& [fragment, map] : loop.weak_links) {
      const auto known = fragments_.find(fragment);
      if (!loop.layout && known != fragments_.end()) {
        if (const auto steps = map.loop_layout(known->second)) return spread(loop, *steps), true;
      } else if (loop.layout && known == fragments_.end() && !derived_.contains(fragment)) {
        if (const auto held = map.fragment_layout(*loop.layout)) return give(fragment, *held), true;
      }
    }
    return false;
  }

  void propagate() {
    do {
      follow_plain_links();
      std::erase_if(weakly_linked_, [&](std::size_t number) {
        const Loop& loop = loops_[number];
        return loop.layout &&
               std::ranges::all_of(loop.weak_links, [&](const auto& link) { return fragments_.contains(link.first); });
      });
    } while (
        std::ranges::any_of(weakly_linked_, [&](std::size_t number) { return follow_weak_links(loops_[number]); }));
  }

  /// Sweeps the program again and again, but stops only where a fragment has just got its layout.
  void follow_plain_links() {
    for (std::size_t user = 0; !woken_.empty(); ++user) {
      const auto next = woken_.lower_bound(user);
      user = woken_.extract(next == woken_.end() ? woken_.begin() : next).value();
      if (user >= loops_.size()) {
        derive(*reductions_[user - loops_.size()]);
      } else if (!loops_[user].layout) {
        pull(loops_[user]);
      }
    }
  }

  FragmentLayout coalesced(const std::vector<int>& shape, int inner_dim) {
    if (shape.empty()) return {{}, {{threads_, layout::replicated, 0}}, {}};
    // 16 bytes of the narrowest element, but at most a sector of the widest.
    const auto sizes = sizes_.find(shape);
    const int run = sizes == sizes_.end() ? 4 : std::min(16 / sizes->second.narrowest, 32 / sizes->second.widest);
    return layout::coalesced_layout(shape, threads_, run, inner_dim);
  }

  /// If the loop's fragment comes from memory along one dimension and goes back along the other.
  std::optional<FragmentLayout> squares_for(const Loop& loop) {
    if (!moved_memory(loop)) return std::nullopt;
    const auto run_dim = [](const Loop& mover) { return mover.links[0].dims[0] == inner_dim_of(mover) ? 0 : 1; };
    for (const std::size_t user : users_[loop.links[0].fragment]) {
      if (user >= loops_.size() || !moved_memory(loops_[user]) || run_dim(loops_[user]) == run_dim(loop)) continue;
      const std::array sides{moved_memory(loop), moved_memory(loops_[user])};
      const int side = transposed_side(sides, loop.node->extents, schedule_);
      // Banks are stricter than sectors, so the longer run of lanes goes to a shared tile.
      const bool follows_other = sides[0]->space == Space::global && sides[1]->space == Space::shared;
      if (side > 0)
        return layout::layout_of_squares(loop.node->extents, threads_, side,
                                         follows_other ? 1 - inner_dim_of(loop) : inner_dim_of(loop));
    }
    return std::nullopt;
  }

  void seed(const Buffer& fragment) {
    if (fragments_.contains(fragment)) return;
    give(fragment, coalesced(tile_shape(fragment), count_of(fragment->shape) - 1));
    propagate();
  }

  void seed_largest_first() {
    std::vector<Loop*> order;
    for (Loop& loop : loops_) order.push_back(&loop);
    std::ranges::stable_sort(order, std::greater{}, [](const Loop* loop) { return product(loop->node->extents); });
    std::vector<std::int64_t> source_sizes;
    for (const FragmentReduce* reduce : reductions_) source_sizes.push_back(product(tile_shape(reduce->source)));
    for (Loop* loop : order) {
      const std::int64_t size = product(loop->node->extents);
      // What a reduction gives is fixed by its source, so a larger source that no loop has decided goes first.
      for (std::size_t at = 0; at < reductions_.size() && !loop->layout; ++at) {
        if (source_sizes[at] > size) seed(reductions_[at]->source);
      }
      if (loop->layout) continue;
      spread(*loop, squares_for(*loop).value_or(coalesced(loop->node->extents, inner_dim_of(*loop))));
      propagate();
    }
  }

  std::map<Buffer, FragmentLayout>& fragments_;
  const Schedule& schedule_;
  int threads_;
  std::vector<Loop> loops_;
  std::vector<const FragmentReduce*> reductions_;
  std::set<Buffer> derived_;
  std::map<std::vector<int>, ElementSizes> sizes_;
  std::map<Buffer, std::vector<std::size_t>> users_;  ///< Loops by their number, and then reductions.
  std::set<std::size_t> woken_;
  std::vector<std::size_t> weakly_linked_;  ///< The loops whose weak links may still tell something.
  std::size_t next_ = 0;
};

/// Room for every part of every result, padding included.
Buffer scratch_for(const FragmentReduce& reduce, const Schedule& schedule, const Location& where) {
  const int parts = layout::exchange_for(schedule.fragment_layouts.at(reduce.source), reduce.dim).parts;
  if (parts == 1) return nullptr;
  const FragmentLayout& results = schedule.fragment_layouts.at(reduce.target);
  const int count =
      layout::slot_count(results.threads) / layout::replica_count(results) * layout::slot_count(results.registers);
  return make_buffer(reduce.source->name + "_parts", reduce.target->dtype, Space::shared, {count * parts}, where);
}

}  // namespace

Schedule infer_layouts(Schedule schedule) {
  Inference inference(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    StmtNode node = stmt.node();
    if (auto* loop = std::get_if<Parallel>(&node)) loop->layout = inference.next_loop_layout();
    if (auto* reduce = std::get_if<FragmentReduce>(&node))
      reduce->scratch = scratch_for(*reduce, schedule, stmt.where());
    out.emplace_back(std::move(node), stmt.where());
  });
  return schedule;
}

}  // namespace tilejit::passes
