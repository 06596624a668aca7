#include "inspect/sim/interpreter/independence.hpp"

#include <fmt/format.h>

namespace tilejit::sim {

void Independence::begin_loop(const std::vector<int>& extents) {
  extents_ = extents;
  uses_.clear();
}

void Independence::check(const Array& array, std::int64_t offset, Use use, const Location& where) {
  constexpr std::array<std::string_view, 3> verbs = {"reads", "writes", "atomically updates"};
  const auto kind = static_cast<std::size_t>(use);
  auto& uses = uses_[array.at(offset).data];
  for (std::size_t other = 0; other < uses.size(); ++other) {
    const FirstUse& first = uses[other];
    if (first.iteration == none || first.iteration == iteration_ || (other == kind && use != Use::write)) continue;
    fail_at(where,
            "the iterations of a Parallel loop must be independent, but iteration {} {} an element of {} that "
            "iteration {} {} at {}. Use two loops, a reduction or atomics",
            describe(iteration_), verbs[kind], array.name(), describe(first.iteration), verbs[other],
            to_string(first.where));
  }
  if (uses[kind].iteration == none) uses[kind] = {iteration_, where};
}

std::string Independence::describe(std::int64_t iteration) const {
  std::vector<std::int64_t> indices(extents_.size());
  for (std::size_t dim = extents_.size(); dim-- > 0; iteration /= extents_[dim])
    indices[dim] = iteration % extents_[dim];
  return fmt::format("({})", fmt::join(indices, ", "));
}

}  // namespace tilejit::sim
