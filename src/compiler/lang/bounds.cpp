#include "compiler/lang/bounds.hpp"

#include "base/overloaded.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lang/describe.hpp"

namespace tilejit::lang {
namespace {

/// How many loop variables are tried at both ends; the rest keep their first value.
constexpr int max_forks = 6;

/// `size` positions from `start` on, in one dimension of a tile.
struct Span {
  ir::Buffer tile;
  std::size_t dim;
  ir::Expr start;
  int size = 1;

  std::int64_t last_start() const { return *ir::as_integer(tile->shape[dim]) - size; }
};

class BoundsChecker {
 public:
  BoundsChecker(const Scope& scope, Location where) : scope_(scope), where_(where) {}

  void check_loads(const ir::Expr& expr) {
    const std::vector<ir::Expr>& operands = expr->operands;
    for (std::size_t n = 0; n < operands.size(); ++n) {
      const bool is_guarded = is_lazy(expr->op) && n > 0;
      if (is_guarded) guards_.push_back({operands[0], n == 1 && expr->op != ir::Op::logical_or});
      check_loads(operands[n]);
      if (is_guarded) guards_.pop_back();
    }
    if (expr->op == ir::Op::load) check_element(expr->buffer, operands);
  }

  void check_element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices) {
    for (std::size_t dim = 0; dim < indices.size(); ++dim) check_span({buffer, dim, indices[dim]});
  }

  void check_region(const ir::Region& region) {
    for (std::size_t dim = 0; dim < region.axes.size(); ++dim) {
      check_span({region.buffer, dim, region.axes[dim].start, region.axes[dim].size});
    }
  }

 private:
  struct Guard {
    ir::Expr condition;
    bool holds;
  };
  struct Binding {
    ir::Var var;
    std::int64_t value;
  };

  void check_span(const Span& span) {
    if (span.tile->space == ir::Space::global) return;
    const ir::Interval range = ir::range_of(span.start);
    if (range.min >= 0 && range.max <= span.last_start()) return;

    counters_.clear();
    conditions_ = guards_;
    for (const Scope* scope = &scope_; scope != nullptr; scope = scope->parent) {
      if (scope->goes_on) return;
      counters_.insert(counters_.begin(), scope->counters.begin(), scope->counters.end());
      if (scope->condition) conditions_.push_back({scope->condition, true});
    }
    try {
      search(span, range.max < 0 || range.min > span.last_start(), 0, max_forks);
    } catch (const Error& fault) {
      report_unless_left(scope_, fault);
    }
  }

  std::optional<std::int64_t> value_of(const ir::Expr& expr) const {
    return ir::as_integer(ir::rewrite(expr, [&](const ir::Expr& node) {
      const auto found = std::ranges::find(witness_, node->var, &Binding::var);
      return found == witness_.end() ? node : ir::integer(found->value);
    }));
  }

  void search(const Span& span, bool always_outside, std::size_t level, int forks) {
    if (level == counters_.size()) return judge(span, always_outside);
    const Counter& counter = counters_[level];
    const auto start = value_of(counter.start);
    const auto stop = value_of(counter.stop);
    if (!start || !stop) {
      // A kernel is taken to have blocks, but any other loop may be there to guard the access.
      if (always_outside || counter.is_block_index) search(span, always_outside, level + 1, forks);
      return;
    }
    if (*start >= *stop) return;
    const bool fork = forks > 0 && *start < *stop - 1 && ir::uses(span.start, counter.var);
    witness_.push_back({counter.var, *start});
    search(span, always_outside, level + 1, fork ? forks - 1 : forks);
    if (fork) {
      witness_.back().value = *stop - 1;
      search(span, always_outside, level + 1, forks - 1);
    }
    witness_.pop_back();
  }

  void judge(const Span& span, bool always_outside) const {
    for (const Guard& guard : conditions_) {
      const auto value = value_of(guard.condition);
      if (value ? (*value != 0) != guard.holds : !always_outside) return;
    }
    const auto start = value_of(span.start);
    if (start ? *start < 0 || *start > span.last_start() : always_outside) report(span, start);
  }

  [[noreturn]] void report(const Span& span, std::optional<std::int64_t> start) const {
    std::string when;
    for (const Binding& binding : witness_) {
      if (!ir::uses(span.start, binding.var)) continue;
      when += fmt::format("{} {} = {}", when.empty() ? " when" : ",", binding.var->name, binding.value);
    }
    const std::string first = start ? std::to_string(*start) : ir::to_string(span.start);
    const std::string access =
        span.size == 1 ? fmt::format("index {}", first) : fmt::format("a slice of {} from {}", span.size, first);
    fail_at(where_, "{} is outside dimension {} of {}{}. Keep it within the tile, or guard it with If or select.",
            access, span.dim, describe(span.tile), when);
  }

  const Scope& scope_;
  Location where_;
  std::vector<Guard> guards_;      ///< From the expression being walked.
  std::vector<Guard> conditions_;  ///< Those, and the branches around the statement.
  std::vector<Counter> counters_;  ///< Outermost first.
  std::vector<Binding> witness_;
};

}  // namespace

void report_unless_left(const Scope& scope, const Error& fault) {
  const Scope* loop = &scope;
  while (loop != nullptr && loop->kind != ScopeKind::serial) loop = loop->parent;
  if (loop == nullptr) throw fault;
  if (!loop->fault) loop->fault = fault;
}

void check_tile_region(const ir::Region& region, const Scope& scope, Location where) {
  BoundsChecker(scope, where).check_region(region);
}

void check_tile_accesses(const ir::Stmt& stmt, const Scope& scope) {
  BoundsChecker checker(scope, stmt.where());
  ir::for_each_expr(stmt, [&](const ir::Expr& expr) { checker.check_loads(expr); });
  ir::for_each_operand(stmt,
                       Overloaded{[&](const ir::Region& region, ir::Use /*use*/) { checker.check_region(region); },
                                  [&](const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, ir::Use /*use*/) {
                                    checker.check_element(buffer, indices);
                                  }});
}

}  // namespace tilejit::lang
