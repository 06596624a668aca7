#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// TMA takes pieces of this many rows as they are.
constexpr int rows_for_tma = 8;
constexpr int fewest_joined = 4;

/// The axis of a copy's target along which it fills a few rows of a tile, or null.
const Axis* filled_rows(const Stmt& stmt) {
  if (!loads_tile(stmt)) return nullptr;
  const Region& target = stmt.as<Copy>()->target;
  if (target.axes.size() < 2 || !target.axes.back().kept || effects_of(stmt).reads.contains(target.buffer))
    return nullptr;
  const Axis& rows = target.axes[target.axes.size() - 2];
  return rows.size < rows_for_tma && product(shape_of(target)) == std::int64_t{rows.size} * target.axes.back().size
             ? &rows
             : nullptr;
}

/// One loop for `count` copies, which `piece` numbers. Nothing unless they fill neighbouring rows.
std::optional<Stmt> as_one_loop(const Stmt& stmt, const Var& piece, int first, int count) {
  const Axis* rows = filled_rows(stmt);
  const Copy& copy = *stmt.as<Copy>();
  if (!rows || count < fewest_joined || uses(simplify(rows->start - ref(piece) * rows->size), piece))
    return std::nullopt;
  const Parallel own = copy_loop(copy, stmt.where());
  const auto body = [&](const Position& at) {
    Block block = substitute(substitute(own.body, piece, at[0] / rows->size + first), own.vars.back(), at[1]);
    for (std::size_t dim = 0; dim + 1 < own.vars.size(); ++dim)
      block = substitute(block, own.vars[dim], at[0] % own.extents[dim]);
    // The simplifier doesn't put a quotient and its remainder together again.
    return expand_stmts(block, [&](const Stmt& inner, Block& out) {
      if (!inner.as<Store>()) return out.push_back(inner);
      Store store = *inner.as<Store>();
      store.indices[store.indices.size() - 2] = simplify(substitute(rows->start, piece, integer(first))) + at[0];
      out.emplace_back(std::move(store), inner.where());
    });
  };
  return Stmt(make_loop(own.label, {count * rows->size, own.extents.back()}, body), stmt.where());
}

/// What is `first` for piece 0 and `second` for piece 1, if they differ only in their integers.
Expr interpolated(const Expr& first, const Expr& second, const Var& piece) {
  if (same(first, second) || first->op != second->op || first->operands.size() != second->operands.size()) return first;
  if (first->dtype == DType::i32 && second->dtype == DType::i32 && first->op == Op::constant)
    return first + ref(piece) * (second - first);
  std::vector<Expr> operands;
  for (const Expr& operand : first->operands)
    operands.push_back(interpolated(operand, second->operands[operands.size()], piece));
  return with_operands(first, std::move(operands));
}

std::vector<Expr> exprs_of(const Stmt& stmt) {
  std::vector<Expr> exprs;
  for_each_expr(stmt, [&](const Expr& expr) { exprs.push_back(expr); });
  return exprs;
}

bool are_alike(const Stmt& a, const Stmt& b) {
  const auto same_shape = [](const Region& x, const Region& y) {
    return x.buffer == y.buffer && std::ranges::equal(x.axes, y.axes, [](const Axis& p, const Axis& q) {
             return p.size == q.size && p.kept == q.kept && !p.valid == !q.valid;
           });
  };
  const Copy *first = a.as<Copy>(), *second = b.as<Copy>();
  return second && same_shape(first->source, second->source) && same_shape(first->target, second->target) &&
         !first->read_once == !second->read_once;
}

/// Joins the copies at the front that a C++ loop has unrolled, and gives their number; or else 0.
int join_unrolled(std::span<const Stmt> statements, Block& out) {
  if (statements.size() < fewest_joined || !filled_rows(statements[0]) || !are_alike(statements[0], statements[1]))
    return 0;
  const Var piece = make_var("piece");
  const std::vector<Expr> seconds = exprs_of(statements[1]);
  auto second = seconds.begin();
  const Stmt pattern = map_exprs(statements[0], [&](const Expr& expr) { return interpolated(expr, *second++, piece); });
  int count = 0;
  while (count < count_of(statements) && are_alike(pattern, statements[count]) &&
         std::ranges::equal(exprs_of(substitute({pattern}, piece, integer(count)).front()), exprs_of(statements[count]),
                            same)) {
    ++count;
  }
  const std::optional<Stmt> loop = as_one_loop(pattern, piece, 0, count);
  if (loop) out.push_back(*loop);
  return loop ? count : 0;
}

std::optional<Stmt> joined_loop(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (!loop || loop->body.size() != 1 || !filled_rows(loop->body[0])) return std::nullopt;
  const auto start = as_integer(loop->start), stop = as_integer(loop->stop);
  const Buffer& tile = loop->body[0].as<Copy>()->target.buffer;
  if (!start || !stop || *stop - *start > product(tile_shape(tile))) return std::nullopt;
  return as_one_loop(loop->body[0], loop->var, static_cast<int>(*start),
                     static_cast<int>(std::max<std::int64_t>(*stop - *start, 0)));
}

Block join_rows(const Block& block) {
  Block out;
  for (std::span rest(block); !rest.empty();) {
    const int joined = join_unrolled(rest, out);
    if (joined == 0)
      out.push_back(rest[0].as<Parallel>() ? rest[0] : joined_loop(rest[0]).value_or(map_blocks(rest[0], join_rows)));
    rest = rest.subspan(std::max(joined, 1));
  }
  return out;
}

}  // namespace

Schedule join_row_copies(Schedule schedule) {
  schedule.kernel.body = join_rows(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
