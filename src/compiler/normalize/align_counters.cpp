#include <map>
#include <numeric>

#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int largest_multiple = 1024;  // a power of two, so that wrapping around keeps it
constexpr int aligned_bits = 128;

/// What each i32 variable is a multiple of, whatever the path. It starts from the best case, and lowers that until
/// every assignment keeps it.
class Multiples {
 public:
  explicit Multiples(const Block& body) {
    for (const Buffer& buffer : effects_of(body).writes) {
      if (buffer->space == Space::local && buffer->dtype == DType::i32) variables_[buffer] = largest_multiple;
    }
    for (std::map<Buffer, int> before; before != variables_;) {
      before = variables_;
      for_each_stmt(body, [&](const Stmt& stmt) { follow(stmt); });
    }
  }

  int of(const Expr& value) const {
    const auto stand_in = [&](const Expr& node) {
      const int multiple = variables_.contains(node->buffer) ? variables_.at(node->buffer)
                           : lets_.contains(node->var)       ? lets_.at(node->var)
                                                             : 0;
      return multiple > 0 ? ref(make_var("multiple", DType::i32, {}, multiple)) : node;
    };
    return make_var_for("value", rewrite(value, stand_in))->multiple;
  }

 private:
  void follow(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let && let->var->dtype == DType::i32)
      lets_[let->var] = std::max(let->var->multiple, of(let->value));
    if (stmt.as<For>() || stmt.as<If>() || stmt.as<Parallel>()) return;
    for (const Buffer& buffer : effects_of(stmt).writes) {
      if (const auto found = variables_.find(buffer); found != variables_.end())
        found->second = std::gcd(found->second, stmt.as<Store>() ? of(stmt.as<Store>()->value) : 1);
    }
  }

  std::map<Buffer, int> variables_;
  std::map<Var, int> lets_;
};

}  // namespace

Schedule align_counters(Schedule schedule) {
  const Multiples multiples(schedule.kernel.body);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    if (!stmt.as<Copy>()) return out.push_back(stmt);
    Copy copy = *stmt.as<Copy>();
    for (Region* region : {&copy.source, &copy.target}) {
      if (region->buffer->space != Space::global || region->axes.empty()) continue;
      Expr& start = region->axes.back().start;
      const int wanted = aligned_bits / bits_of(region->buffer->dtype);
      if (start->dtype != DType::i32 || is_multiple(start, wanted) || multiples.of(start) % wanted != 0) continue;
      const Var column = make_var("column", DType::i32, range_of(start), multiples.of(start));
      out.emplace_back(Let{column, std::exchange(start, ref(column))}, stmt.where());
    }
    out.emplace_back(std::move(copy), stmt.where());
  });
  return schedule;
}

}  // namespace tilejit::passes
