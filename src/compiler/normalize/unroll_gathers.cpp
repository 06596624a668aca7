#include <algorithm>

#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {

Schedule unroll_gathers(Schedule schedule) {
  using namespace ir;
  constexpr int most_copies = 32;
  const auto is_load = [](const Stmt& stmt) {
    const auto* copy = stmt.as<Copy>();
    return copy && copy->source.buffer->space == Space::global && copy->target.buffer->space == Space::shared;
  };
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const auto* loop = stmt.as<For>();
    const auto start = loop ? as_integer(loop->start) : std::nullopt;
    const auto stop = loop ? as_integer(loop->stop) : std::nullopt;
    if (!start || !stop || !std::ranges::all_of(loop->body, is_load) ||
        (*stop - *start) * std::max(std::ssize(loop->body), std::ptrdiff_t{1}) > most_copies) {
      return out.push_back(stmt);
    }
    for (std::int64_t index = *start; index < *stop; ++index) {
      const Block trip = substitute(loop->body, loop->var, integer(index));
      out.insert(out.end(), trip.begin(), trip.end());
    }
  });
  return schedule;
}

}  // namespace tilejit::passes
