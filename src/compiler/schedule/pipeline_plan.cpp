#include "compiler/schedule/pipeline_plan.hpp"

#include <set>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/slice.hpp"
#include "compiler/analysis/tma.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/schedule/multicast.hpp"
#include "compiler/schedule/slots.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

int count_touches(std::span<const Stmt> statements, const Buffer& tile) {
  int count = 0;
  for_each_operation({statements.begin(), statements.end()},
                     [&](const Stmt& stmt) { count += static_cast<int>(effects_of(stmt).touched.contains(tile)); });
  return count;
}

/// The copies from `statements.front()` on that cover its tile before anything else touches it, and what follows them.
std::optional<Fill> find_fill(std::span<const Stmt>& statements) {
  const Buffer tile = statements.front().as<AsyncCopy>()->copy.target.buffer;
  Fill fill;
  std::int64_t missing = product(tile_shape(tile));
  for (; missing > 0 && !statements.empty(); statements = statements.subspan(1)) {
    if (!effects_of(statements.front()).touched.contains(tile)) continue;
    const auto* async = statements.front().as<AsyncCopy>();
    if (!async) return std::nullopt;
    const Region& part = async->copy.target;
    if (!std::ranges::all_of(part.axes, [](const Axis& axis) { return as_integer(axis.start).has_value(); }) ||
        !std::ranges::all_of(fill.copies,
                             [&](const AsyncCopy* other) { return are_disjoint_parts(part, other->copy.target); })) {
      return std::nullopt;
    }
    fill.copies.push_back(async);
    missing -= product(shape_of(part));
  }
  return missing == 0 ? std::optional(fill) : std::nullopt;
}

/// Finds out whether anything outside a loop could see what the loop left in a tile.
struct Leftover {
  const For& loop;
  const Buffer& tile;
  bool is_read = false;

  bool starts_fill(std::span<const Stmt> statements) const {
    const auto* async = statements.front().as<AsyncCopy>();
    return async && async->copy.target.buffer == tile && find_fill(statements);
  }

  /// Returns whether the leftover may be in the tile after the block.
  bool follow(const Block& block, bool present) {
    for (const Stmt& stmt : block) {
      if (const auto* nested = stmt.as<For>()) {
        const bool encloses = any_stmt({stmt}, [&](const Stmt& inner) { return inner.as<For>() == &loop; });
        present |= encloses;
        if (nested != &loop) follow(nested->body, present);
      } else if (const auto* branch = stmt.as<If>()) {
        const bool after_then = follow(branch->then_body, present);
        present = follow(branch->else_body, present) || after_then;
      } else if (present && (overwrites(stmt, tile) || starts_fill({&stmt, block.data() + block.size()}))) {
        present = false;
      } else if (present) {
        is_read |= effects_of(stmt).reads.contains(tile);
      }
    }
    return present;
  }
};

Obstacle dependence(const Buffer& input, std::string_view what_happens) {
  return {fmt::format("it depends on {}, which {}", input->name, what_happens),
          "let the copy, its indices and its branches read only tensors that the kernel never writes"};
}

class Planner {
 public:
  Planner(Schedule& schedule, Allowance allowance)
      : schedule_(schedule),
        allowance_(allowance),
        kernel_(effects_of(schedule.kernel.body)),
        changing_(changing_buffers(schedule)) {
    for_each_operation(schedule.kernel.body, [&](const Stmt& stmt) {
      for (const Buffer& buffer : effects_of(stmt).touched) ++touches_[buffer];
      if (const auto* atomic = stmt.as<Atomic>(); atomic && atomic->previous) fetching_atomics_.push_back(atomic);
    });
  }

  std::vector<Fill> plan() {
    for_each_stmt(schedule_.kernel.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (!loop || loop->stages == 0) return;
      if (const int held = std::max(allowance_.stages, 1); loop->stages > held) {
        remark(stmt, fmt::format("shared memory holds {} of this loop's {} stages", held, loop->stages),
               "use smaller tiles");
      }
      if (slots_in(loop) >= (schedule_.target.has(Feature::tma) ? 1 : 2)) plan_block(loop->body, loop);
    });
    if (std::ranges::any_of(fills_, &Fill::by_producer)) plan_block(schedule_.kernel.body, nullptr);
    if (schedule_.target.has(Feature::tma)) account_for_the_rest();
    if (!schedule_.settled.empty()) start_early();
    return std::move(fills_);
  }

 private:
  int slots_in(const For* loop) const { return loop ? std::min(loop->stages, allowance_.stages) : 1; }

  void remark(const Stmt& stmt, std::string text, std::string remedy) {
    schedule_.remarks.push_back({Remark::Kind::pipeline, stmt.where(), std::move(text), std::move(remedy)});
  }

  /// Outside pipelined loops no copy is expected to be prefetched, so there it is only an aside.
  void decline(const Stmt& stmt, const For* loop, std::string_view what, const Obstacle& obstacle) {
    const std::string text =
        fmt::format("the copy from {} {}: {}", describe(stmt.as<AsyncCopy>()->copy), what, obstacle.reason);
    (loop ? schedule_.remarks : schedule_.asides)
        .push_back({Remark::Kind::pipeline, stmt.where(), text, obstacle.remedy});
    declined_.insert(stmt.as<AsyncCopy>());
  }

  /// Whether the statement is a copy that has been neither planned nor declined.
  bool is_open(const Stmt& stmt) const {
    const auto* async = stmt.as<AsyncCopy>();
    // `open_channels` has decided on the copies into tiles that roles share.
    return async && !declined_.contains(async) && !schedule_.block.exchanged.contains(async->copy.target.buffer) &&
           std::ranges::none_of(fills_, [&](const Fill& fill) { return fill.has(stmt); });
  }

  /// Says why the copies that were never considered don't use TMA.
  void account_for_the_rest() {
    for_each_operation(schedule_.kernel.body, [&](const Stmt& stmt) {
      if (!is_open(stmt) || stmt.as<AsyncCopy>()->is_gather()) return;
      const Copy& copy = stmt.as<AsyncCopy>()->copy;
      const Obstacle stays{"only prefetched copies do",
                           "put it in a Pipelined loop with num_stages above 0, and leave room in shared memory"};
      const Obstacle obstacle = tma_obstacle(copy, copy.source, schedule_);
      decline(stmt, nullptr, "doesn't use TMA", obstacle ? obstacle : stays);
    });
  }

  void start_early() {
    const bool has_room = schedule_.block.roles == 1 && std::ranges::none_of(fills_, &Fill::gathers) &&
                          !lack_of_room_for_producers(schedule_, 2 * layout::warp_size);
    const auto is_unsettled = [&](const Buffer& input) {
      return input->space == Space::global && !schedule_.settled.contains(input);
    };
    for (Fill& fill : fills_) {
      if (!fill.by_producer || !fill.loop) continue;
      if (std::ranges::any_of(effects_of(fill.slice_of(schedule_.kernel.body)).reads, is_unsettled)) continue;
      fill.is_early = has_room;
      if (has_room) continue;
      const Copy& copy = fill.copies.front()->copy;
      schedule_.asides.push_back({Remark::Kind::pipeline, copy.where,
                                  fmt::format("the copy from {} waits for the last kernel: a block with roles, gathers "
                                              "or no warp to spare has no second producer",
                                              describe(copy))});
    }
  }

  void plan_block(const Block& block, const For* loop) {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (const auto* branch = stmt->as<If>()) {
        plan_block(branch->then_body, loop);
        plan_block(branch->else_body, loop);
      }
      if (const auto* serial = stmt->as<For>(); serial && serial->stages == 0 && !loop)
        plan_block(serial->body, nullptr);
      if (is_open(*stmt) && (loop || !stmt->as<AsyncCopy>()->is_gather())) plan_fill({stmt, block.end()}, loop);
      if (loop && stmt->as<Parallel>()) note_plain_loads(*stmt, *loop);
    }
  }

  /// A loop that loads a tile's worth is told unasked only where a GEMM waits for it.
  void note_plain_loads(const Stmt& stmt, const For& loop) {
    const Parallel& steps = *stmt.as<Parallel>();
    const bool has_own_remark = steps.origin && steps.origin->target.buffer->space == Space::shared;
    const bool is_small = product(steps.extents) < schedule_.kernel.threads &&
                          !any_stmt(steps.body, [](const Stmt& inner) { return inner.as<For>() != nullptr; });
    if (has_own_remark || is_small || std::ranges::all_of(steps.body, is_expectation)) return;
    const Effects effects = effects_of(stmt);
    if (std::ranges::any_of(effects.writes,
                            [&](const Buffer& buffer) { return schedule_.loaded_ahead.contains(buffer); }))
      return;
    Buffer tensor;  // the one of the highest rank, rather than a table of indices
    for (const Buffer& buffer : effects.reads) {
      const bool is_input = buffer->space == Space::global && !kernel_.writes.contains(buffer);
      if (is_input && (!tensor || buffer->shape.size() > tensor->shape.size())) tensor = buffer;
    }
    if (!tensor) return;
    if (!tensor->fixed_strides.empty() && tensor->fixed_alignment < 16) {
      return remark(
          stmt, fmt::format("these loads of {} aren't prefetched: the tensor's address may be unaligned", tensor->name),
          "promise tensor_at an alignment of 16");
    }
    if (steps.label == "copy" && std::ranges::any_of(effects.writes, is_memory)) {
      return remark(stmt, fmt::format("this copy isn't prefetched: its view shows no plain box of {}", tensor->name),
                    fmt::format("copy a region of {} itself to a shared tile of its dtype, and take the view of that",
                                tensor->name));
    }
    const bool feeds_gemm = any_stmt(loop.body, [&](const Stmt& other) {
      const auto* product = other.as<TensorGemm>();
      return product &&
             (effects.writes.contains(product->gemm.a.buffer) || effects.writes.contains(product->gemm.b.buffer));
    });
    (feeds_gemm ? schedule_.remarks : schedule_.asides)
        .push_back(
            {Remark::Kind::pipeline, stmt.where(),
             fmt::format("these loads of {} aren't prefetched: only copies to shared tiles are", tensor->name),
             fmt::format("copy {} to a shared tile first, with a valid count where it ends early", tensor->name)});
  }

  void plan_fill(std::span<const Stmt> statements, const For* loop) {
    const Stmt& first = statements.front();
    std::optional<Fill> fill = find_fill(statements);
    const Obstacle partial{"it fills only part of the tile",
                           "fill all of the tile, at constant offsets, before using it"};
    if (const Obstacle obstacle = fill ? reason_to_stay(*fill, statements, loop) : partial)
      return decline(first, loop, "isn't prefetched", obstacle);

    const Obstacle to_producer = schedule_.target.has(Feature::tma) ? producer_obstacle(*fill) : Obstacle{};
    fill->by_producer = schedule_.target.has(Feature::tma) && !to_producer;
    if (const Obstacle obstacle = loop && !fill->by_producer ? dependence_within(*loop, *fill) : Obstacle{})
      return decline(first, loop, "isn't prefetched", obstacle);
    if (to_producer) {
      for (const AsyncCopy* async : fill->copies) declined_.insert(async);
      decline(first, loop, fill->gathers() ? "isn't left to a producer" : "uses cp.async, not TMA", to_producer);
    }
    fill->slots = slots_in(loop);
    if (fill->slots == 1 && !fill->by_producer) return;  // cp.async needs a second slot to get ahead
    if (!loop && is_held(*fill, statements)) {
      fill->slots = allowance_.held_slots;
      schedule_.held_bytes += schedule_.shared_layouts.at(fill->tile()).bytes();
    }
    const bool by_tma = fill->by_producer && !fill->gathers();
    if (by_tma) maps_ += maps_for(*fill);
    if (by_tma && schedule_.kernel.cluster > 1 && is_common_to_cluster(*fill, schedule_)) {
      const Obstacle obstacle = multicast_obstacle(schedule_);
      if (!obstacle) fill->shares = multicast_shares(*fill, schedule_);
      const Obstacle indivisible{"it doesn't split into aligned boxes for the cluster's blocks",
                                 "give the tile a multiple of 8 rows for each block of the cluster"};
      if (fill->shares.empty()) decline(first, loop, "isn't multicast", obstacle ? obstacle : indivisible);
    }
    fill->loop = loop;
    fills_.push_back(*fill);
  }

  /// Whether the fill repeats, and its tile stays in use during a pipelined loop among the `rest`. The producer loads
  /// in order, so with one slot it couldn't start on that loop's next run until this one had ended.
  bool is_held(const Fill& fill, std::span<const Stmt> rest) const {
    const auto repeats_fill = [&](const Stmt& stmt) {
      return stmt.as<For>() && any_stmt({stmt}, [&](const Stmt& inner) { return fill.has(inner); });
    };
    const auto pipelined = std::ranges::find_if(rest, [](const Stmt& stmt) {
      return any_stmt({stmt}, [](const Stmt& inner) { return inner.as<For>() && inner.as<For>()->stages > 0; });
    });
    return count_touches({pipelined, rest.end()}, fill.tile()) > 0 && any_stmt(schedule_.kernel.body, repeats_fill);
  }

  Obstacle reason_to_stay(const Fill& fill, std::span<const Stmt> rest, const For* loop) const {
    const int uses = count_touches(rest, fill.tile());
    const int own = uses + count_of(fill.copies);
    const bool has_others = touches_.at(fill.tile()) != own;
    if (uses == 0 || (has_others && (!loop || count_touches(loop->body, fill.tile()) != own))) {
      int copies = 0;
      for_each_operation(loop ? loop->body : schedule_.kernel.body, [&](const Stmt& stmt) {
        copies += static_cast<int>(stmt.as<AsyncCopy>() && stmt.as<AsyncCopy>()->copy.target.buffer == fill.tile());
      });
      if (copies > count_of(fill.copies))
        return {"the tile is filled more than once",
                "give each copy a tile of its own, or copy once before the branch"};
      return {"the tile's uses don't all follow it within the iteration",
              "use the tile only after the copy, and under the same branches"};
    }
    if (!loop) return {};
    Leftover leftover{*loop, fill.tile()};
    if (has_others) leftover.follow(schedule_.kernel.body, false);
    if (leftover.is_read) return {"the tile is read after the loop", "copy what is needed there into another tile"};
    return {};
  }

  Obstacle dependence_within(const For& loop, const Fill& fill) const {
    const Effects iteration = effects_of(loop.body);
    for (const Buffer& input : effects_of(fill.slice_of(loop.body)).reads) {
      if (iteration.writes.contains(input)) return dependence(input, "the loop writes");
      if (input->space == Space::global && kernel_.writes.contains(input) && hand_overs_in(loop.body))
        return dependence(input, "blocks hand each other within the loop");
      if (schedule_.block.exchanged.contains(input)) return dependence(input, "another role uses");
    }
    return {};
  }

  /// Neighbours that move the same shape out of one tensor share a map.
  static int maps_for(const Fill& fill) {
    const auto is_alike = [](const AsyncCopy* a, const AsyncCopy* b) { return load_alike(a->copy, b->copy); };
    std::vector<const AsyncCopy*> kinds = fill.copies;
    return static_cast<int>(std::unique(kinds.begin(), kinds.end(), is_alike) - kinds.begin());
  }

  Obstacle obstacle_to_tma(const Fill& fill) const {
    for (const AsyncCopy* async : fill.copies) {
      const Copy& copy = async->copy;
      if (Obstacle obstacle = tma_obstacle(copy, copy.source, schedule_)) return obstacle;
      if (Obstacle obstacle = tma_obstacle(copy.target, schedule_)) return obstacle;
    }
    if (Obstacle obstacle = lack_of_room_for_producers(schedule_, layout::warp_size)) return obstacle;
    return maps_ + maps_for(fill) > schedule_.block.maps_for_producer() ? too_many_maps() : Obstacle{};
  }

  Obstacle obstacle_to_gathering() const {
    if (schedule_.block.roles > 1) return {"the kernel has roles", "gather in a role of its own, into a Channel"};
    return lack_of_room_for_producers(schedule_, gathering_threads(schedule_));
  }

  Obstacle producer_obstacle(const Fill& fill) const {
    if (Obstacle obstacle = fill.gathers() ? obstacle_to_gathering() : obstacle_to_tma(fill)) return obstacle;
    const Block way = fill.slice_of(schedule_.kernel.body);
    for (const Buffer& input : effects_of(way).reads) {
      // The producer keeps variables of its own, but a team can't follow those of the others.
      if (input->space == Space::local && schedule_.kernel.teams == 1) continue;
      if (may_change(input, changing_)) return dependence(input, "the kernel writes");
    }
    for (const Atomic* atomic : fetching_atomics_) {
      if (uses(way, atomic->previous)) return dependence(atomic->buffer, "the kernel writes");
    }
    return {};
  }

  Schedule& schedule_;
  Allowance allowance_;
  Effects kernel_;
  BufferSet changing_;
  std::map<Buffer, int> touches_;  ///< How many of the kernel's operations touch each buffer.
  std::vector<const Atomic*> fetching_atomics_;
  std::vector<Fill> fills_;
  std::set<const AsyncCopy*> declined_;
  int maps_ = 0;
};

}  // namespace

bool Fill::has(const Stmt& stmt) const { return std::ranges::count(copies, stmt.as<AsyncCopy>()) > 0; }

Block Fill::slice_of(const Block& block) const {
  return slice_with_variables(block, [&](const Stmt& stmt) { return has(stmt) ? std::optional(stmt) : std::nullopt; });
}

std::vector<Fill> plan_pipelines(Schedule& schedule, Allowance allowance) {
  return Planner(schedule, allowance).plan();
}

}  // namespace tilejit::passes
