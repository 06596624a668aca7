#include "compiler/in_place/in_place.hpp"

#include "compiler/in_place/meeting.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::passes {
namespace in_place {
namespace {

using Side = Meeting::Side;
using Frames = std::span<const Frame* const>;

/// Systems of inequalities for one pair of arguments: a few seconds at most.
constexpr int max_systems = 100'000;

bool encloses(const Place& outer, const Place& inner) {
  return outer.frames.size() <= inner.frames.size() &&
         std::equal(outer.frames.begin(), outer.frames.end(), inner.frames.begin());
}

/// Whether two roles run these frames equally often.
bool run_alike(const Frame* a, const Frame* b) {
  return a->kind == Frame::Kind::serial && b->kind == Frame::Kind::serial &&
         ir::same(a->counters[0].start, b->counters[0].start) && ir::same(a->counters[0].stop, b->counters[0].stop);
}

/// Decides whether a write can spoil another access.
class DependenceTest {
 public:
  DependenceTest(const Accesses& accesses, const Access& write, const Access& other, int& budget)
      : accesses_(accesses), write_(write), other_(other), budget_(budget) {}

  /// Why it might, or null. Two executions first differ in some common loop, or else in their place within its body.
  const char* hazard() {
    if (!can_meet(0, {})) return nullptr;
    if (other_.writes) return "another statement";
    const Frames own = write_.place.frames, others = other_.place.frames;
    std::size_t depth = 0;
    for (; depth < std::min(own.size(), others.size()) && own[depth] == others[depth]; ++depth) {
      const Frame& loop = *own[depth];
      if (loop.counters.empty() || !can_meet(depth, [&](Meeting& meeting) { return differ(meeting, loop); })) continue;
      if (loop.kind == Frame::Kind::blocks) return "another block";
      return loop.kind == Frame::Kind::serial ? "an earlier iteration" : "another iteration";
    }
    if (depth < std::min(own.size(), others.size())) {
      if (own[depth]->statement != nullptr && own[depth]->statement == others[depth]->statement) return nullptr;
      if (own[depth]->kind == Frame::Kind::role && others[depth]->kind == Frame::Kind::role)
        return is_ordered_by_event(depth) || !can_meet(depth, {}) ? nullptr : "another role";
    }
    if (other_.place.time < write_.place.time || !can_meet(depth, {})) return nullptr;
    return depth == 0 ? "an earlier kernel" : "an earlier statement";
  }

 private:
  /// With the first `depth` frames in common.
  bool can_meet(std::size_t depth, const std::function<Constraints(Meeting&)>& condition) {
    Meeting meeting(accesses_, write_, other_, Frames(write_.place.frames).first(depth));
    const Constraints first = condition ? condition(meeting) : Constraints{};
    return !is_contradiction(first & meeting.constraints(), budget_);
  }

  /// The write is in an earlier iteration, or in any other where they have no order.
  static Constraints differ(Meeting& meeting, const Frame& loop) {
    std::vector<Constraints> cases;
    Constraints same_so_far;
    for (const Counter& counter : loop.counters) {
      const Linear own = meeting.value(counter.var, Side::write), other = meeting.value(counter.var, Side::other);
      cases.push_back(same_so_far & is_below(own, other));
      if (loop.kind != Frame::Kind::serial) cases.push_back(same_so_far & is_below(other, own));
      same_so_far &= is_equal(own, other);
    }
    return one_of(std::move(cases));
  }

  /// Whether the reader sets an event that the writer waits for, in matching loops. The n-th wait takes the n-th set,
  /// so only a write of an earlier iteration can then come first.
  bool is_ordered_by_event(std::size_t roles) {
    return std::ranges::any_of(accesses_.signals, [&](const auto& entry) {
      const auto& [sets, waits] = entry.second;
      if (sets.size() != 1 || waits.size() != 1) return false;
      const Place &set = sets[0], &wait = waits[0];
      if (!encloses(set, other_.place) || set.time < other_.place.time) return false;
      if (!encloses(wait, write_.place) || wait.time > write_.place.time) return false;
      const Frames reading = Frames(set.frames).subspan(roles + 1), writing = Frames(wait.frames).subspan(roles + 1);
      return std::ranges::equal(reading, writing, run_alike) && !can_meet(roles, [&](Meeting& meeting) {
               std::vector<Constraints> cases;
               Constraints same_so_far;
               for (std::size_t loop = 0; loop < reading.size(); ++loop) {
                 const Linear own = meeting.value(writing[loop]->counters[0].var, Side::write);
                 const Linear other = meeting.value(reading[loop]->counters[0].var, Side::other);
                 cases.push_back(same_so_far & is_below(own, other));
                 same_so_far &= is_equal(own, other);
               }
               return one_of(std::move(cases));
             });
    });
  }

  const Accesses& accesses_;
  const Access& write_;
  const Access& other_;
  int& budget_;
};

/// An access, and what its indices stay within. That settles most pairs in unrolled code.
struct Extent {
  explicit Extent(const Access& of) : access(&of) {
    for (const ir::Expr& index : of.indices) ranges.push_back(ir::range_of(index));
  }

  bool meets(const Extent& other) const {
    return std::ranges::equal(ranges, other.ranges,
                              [](ir::Interval a, ir::Interval b) { return a.min <= b.max && b.min <= a.max; });
  }

  const Access* access;
  std::vector<ir::Interval> ranges;
};

/// What goes wrong if `written` is the same view as `other`, or nothing.
std::string find_hazard(const Accesses& accesses, const ir::Buffer& written, const ir::Buffer& other) {
  std::vector<Extent> writes, others;
  for (const Access& access : accesses.all) {
    if (access.tensor == written && access.writes) writes.emplace_back(access);
    if (access.tensor == other) others.emplace_back(access);
  }
  int budget = max_systems;
  for (const Extent& own : writes) {
    for (const Extent& theirs : others) {
      if (!own.meets(theirs)) continue;
      const Access &write = *own.access, &access = *theirs.access;
      const char* writer = DependenceTest(accesses, write, access, budget).hazard();
      if (writer == nullptr) continue;
      if (budget <= 0) return "their accesses are too many or too intricate to check";
      if (access.writes)
        return fmt::format("{} and {} may write one element of both", to_string(write.where), to_string(access.where));
      return fmt::format("{} may read an element of {} that {} writes as {} at {}", to_string(access.where),
                         other->name, writer, written->name, to_string(write.where));
    }
  }
  return {};
}

}  // namespace
}  // namespace in_place

std::string in_place_refusal(const ir::Program& program, std::span<const ViewClass> variant) {
  const std::vector<ir::Parameter>& parameters = program.parameters;
  const auto view_of = [&](std::size_t i) { return variant[i].same_as >= 0 ? std::size_t(variant[i].same_as) : i; };
  ir::BufferSet aliased;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (view_of(i) != i) aliased.insert(parameters[view_of(i)].tensor), aliased.insert(parameters[i].tensor);
  }
  if (aliased.begin() == aliased.end()) return {};

  const in_place::Accesses accesses = in_place::find_accesses(program, aliased);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    for (std::size_t other = 0; other < parameters.size(); ++other) {
      if (other == i || view_of(other) != view_of(i) || parameters[i].in_place || parameters[other].in_place) continue;
      const ir::Buffer& written = parameters[i].tensor;
      const std::string hazard = in_place::find_hazard(accesses, written, parameters[other].tensor);
      if (hazard.empty()) continue;
      return fmt::format(
          "{}: arguments {} and {} are the same view, but {}. Pass separate memory or, if the kernel is right in "
          "place, declare either Tensor with {{.in_place = true}}.",
          program.name, parameters[other].tensor->name, written->name, hazard);
    }
  }
  return {};
}

}  // namespace tilejit::passes
