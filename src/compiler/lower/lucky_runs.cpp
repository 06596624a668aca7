#include "compiler/lower/lucky_runs.hpp"

#include <set>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// A loop with more is too large to be worth emitting twice.
constexpr std::size_t most_lucky_runs = 256;

/// Whether the run stays in its row, and moves by whole accesses.
bool keeps_alignment(const Run& run, const std::vector<Var>& vars, const layout::FragmentLayout& steps) {
  return std::ranges::all_of(steps.registers, [&](const layout::Digit& digit) {
    if (digit.extent == 1) return true;
    const Var& var = vars[digit.dim];
    const Expr& column = run.first.back();
    const auto follows = [&](const Expr& index) { return uses(index, var); };
    const std::optional<std::int64_t> move =
        as_integer(simplify(substitute(column, var, ref(var) + digit.stride) - column));
    return std::none_of(run.first.begin(), run.first.end() - 1, follows) && move && *move % run.width == 0;
  });
}

}  // namespace

std::vector<Run> find_lucky_runs(const Context& context, const Block& body, const std::vector<Var>& vars,
                                 const Var& lane, const layout::FragmentLayout& steps) {
  const std::vector<Var> bound = vars_bound_in(body);
  std::set<Var> inner(bound.begin(), bound.end());
  inner.insert(lane);
  const auto is_known_before = [&](const Expr& index) {
    return !has_load(index) && !may_divide_by_zero(index) &&
           !any_node(index, [&](const Expr& node) { return inner.contains(node->var); });
  };

  const int lanes = static_cast<int>(lane->range.max) + 1;
  std::vector<Run> runs;
  for (const ElementAccess& access : element_accesses(body)) {
    if (access.buffer->space != Space::global || access.atomic || access.indices.empty()) continue;
    const int element_bytes = size_of(access.buffer->dtype), alignment = row_alignment(context, access.buffer);
    Run run{access.buffer, access.indices, lanes, std::min(lanes, 16 / element_bytes)};
    if (alignment == 0 || run.width * element_bytes <= std::max(alignment, 2)) continue;
    run.first.back() = simplify(run.first.back() - ref(lane));
    if (std::ranges::all_of(run.first, is_known_before) && keeps_alignment(run, vars, steps)) runs.push_back(run);
    if (runs.size() > most_lucky_runs) return {};
  }
  return runs;
}

Expr test_luck(Context& context, const std::vector<Run>& runs, const std::vector<Var>& vars,
               const layout::FragmentLayout& steps) {
  const std::vector<Expr> start = coordinates_of(steps.threads, context.thread(), count_of(vars));
  Expr all = boolean(true);
  for (Run run : runs) {
    for (Expr& index : run.first) {
      for (std::size_t dim = 0; dim < vars.size(); ++dim) index = substitute(index, vars[dim], start[dim]);
    }
    const Var aligned = make_var(run.buffer->name + "_is_aligned", DType::boolean);
    context.emit(thread::TestAlignment{aligned, address_of(context, run.buffer, run.first),
                                       run.width * size_of(run.buffer->dtype)});
    all = both(all, ref(aligned));
  }
  return all;
}

}  // namespace tilejit::lower
