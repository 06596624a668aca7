#include "runtime/artifact/overlap.hpp"

#include <algorithm>
#include <numeric>

namespace tilejit {
namespace {

constexpr int max_steps = 1 << 16;

/// The sums of stride * index over some dimensions.
class Offsets {
 public:
  struct Term {
    std::int64_t stride;
    std::int64_t last;
  };

  /// Keeps the strides falling, which leaves each index one or two values to try.
  void add(const Term& term) {
    if (term.stride == 0 || term.last == 0) return;
    std::size_t place = count_++;
    for (; place > 0 && terms_[place - 1].stride < term.stride; --place) terms_[place] = terms_[place - 1];
    terms_[place] = term;
  }

  /// Takes the view's strides as positive, and returns how far below its pointer it then starts. Counts in bytes.
  std::int64_t add(const ParameterSpec& spec, const BoundArgument& view) {
    std::int64_t below = 0;
    for (std::size_t dim = 0; dim < spec.shape.size(); ++dim) {
      const std::int64_t stride = view.strides[dim] * size_of(storage_type(spec.dtype)), last = view.shape[dim] - 1;
      if (stride < 0) below -= stride * last;
      add({std::abs(stride), last});
    }
    return below;
  }

  std::span<const Term> terms() const { return {terms_.data(), count_}; }

  std::int64_t reach_from(std::size_t first) const {
    std::int64_t reach = 0;
    for (const auto [stride, last] : terms().subspan(first)) reach += stride * last;
    return reach;
  }

  /// Whether some sum is from `low` to `high`.
  bool hit(std::int64_t low, std::int64_t high) {
    merge();
    return search(low, high, 0);
  }

 private:
  /// A dimension joins a finer one that fills the gaps between its steps.
  void merge() {
    for (std::size_t fine = count_; fine-- > 0;) {
      for (std::size_t coarse = fine; coarse-- > 0;) {
        const std::int64_t ratio = terms_[coarse].stride / terms_[fine].stride;
        if (terms_[coarse].stride % terms_[fine].stride != 0 || terms_[fine].last < ratio - 1) continue;
        terms_[fine].last += ratio * terms_[coarse].last;
        std::shift_left(terms_.data() + coarse, terms_.data() + count_--, 1);
        --fine;
      }
    }
  }

  bool search(std::int64_t low, std::int64_t high, std::size_t first) {
    low = std::max<std::int64_t>(low, 0);
    if (++steps_ > max_steps) return true;
    if (low > high || low > reach_from(first)) return false;
    if (first == count_) return true;
    // The coarse dimensions reach only multiples of their common divisor, and the fine ones must make up the rest.
    std::int64_t divisor = 0;
    for (std::size_t i = first; i < count_; ++i) {
      divisor = std::gcd(divisor, terms_[i].stride);
      if (high - high % divisor < low - reach_from(i + 1)) return false;
    }
    const auto [stride, last] = terms_[first];
    const std::int64_t rest = reach_from(first + 1);
    for (auto index = std::min(last, high / stride); index >= 0 && index * stride + rest >= low; --index) {
      if (search(low - index * stride, high - index * stride, first + 1)) return true;
    }
    return false;
  }

  std::array<Term, std::size_t{2} * max_rank> terms_{};
  std::size_t count_ = 0;
  int steps_ = 0;
};

}  // namespace

bool overlap(const ParameterSpec& spec, const BoundArgument& view, const ParameterSpec& other_spec,
             const BoundArgument& other) {
  if (!view.bounds.meets(other.bounds)) return false;
  // Counting up from one view's first element and down from the other's last makes all the strides add up.
  Offsets offsets;
  const std::int64_t first = -offsets.add(spec, view), own_reach = offsets.reach_from(0);
  const auto distance = reinterpret_cast<std::intptr_t>(other.data) - reinterpret_cast<std::intptr_t>(view.data);
  const std::int64_t other_first = distance - offsets.add(other_spec, other);
  const std::int64_t gap = other_first + (offsets.reach_from(0) - own_reach) - first;
  return offsets.hit(gap - size_of(storage_type(spec.dtype)) + 1, gap + size_of(storage_type(other_spec.dtype)) - 1);
}

bool overlaps_itself(const ParameterSpec& spec, const BoundArgument& view) {
  for (std::size_t dim = 0; dim < spec.shape.size(); ++dim) {
    if (view.strides[dim] == 0) return true;
  }
  Offsets own;
  own.add(spec, view);
  // The coarsest index in which two elements differ rises by 1 or more, and each finer one moves either way.
  for (std::size_t coarsest = 0; coarsest < own.terms().size(); ++coarsest) {
    const auto [stride, last] = own.terms()[coarsest];
    const std::int64_t gap = own.reach_from(coarsest + 1) - stride;
    if (gap < 0) continue;
    Offsets differences;
    differences.add({stride, last - 1});
    for (const Offsets::Term& finer : own.terms().subspan(coarsest + 1))
      differences.add({finer.stride, 2 * finer.last});
    if (differences.hit(gap, gap)) return true;
  }
  return false;
}

}  // namespace tilejit
