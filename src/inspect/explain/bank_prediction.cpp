#include "inspect/explain/bank_prediction.hpp"

#include <algorithm>
#include <bitset>
#include <random>

#include "compiler/ir/arithmetic.hpp"
#include "inspect/explain/memory_access.hpp"
#include "inspect/explain/warp_values.hpp"

namespace tilejit::explain {
namespace {

using Basis = BankPrediction::Basis;
using layout::warp_size;
using Mask = std::bitset<warp_size>;

constexpr std::int64_t most_cases = 512;
constexpr std::int64_t most_repeats = std::int64_t{1} << 36;

/// What stands around a statement.
struct Surroundings {
  Definitions definitions;
  std::vector<const thread::For*> loops;
  std::vector<ir::Expr> conditions;
};

void add_conjuncts(const ir::Expr& condition, std::vector<ir::Expr>& conditions) {
  if (condition->op != ir::Op::logical_and) return conditions.push_back(condition);
  for (const ir::Expr& operand : condition->operands) add_conjuncts(operand, conditions);
}

/// One statement's prediction.
class Site {
 public:
  Site(const thread::Kernel& kernel, const Divergence& divergence, const Surroundings& around, MemoryAccess access)
      : values_(kernel, around.definitions, divergence),
        warps_(kernel.plan.threads / warp_size),
        access_(std::move(access)),
        loops_(around.loops) {
    for (const ir::Expr& condition : around.conditions) add_conjuncts(condition, conditions_);
    if (access_.guard) add_conjuncts(access_.guard, conditions_);
  }

  BankPrediction predict() {
    find_choices();
    if (prediction_.basis == Basis::data) return prediction_;
    std::int64_t cases = 1;
    for (const Choice& choice : choices_) cases = std::min(cases * choice.count, most_cases + 1);
    const bool tries_all = cases <= most_cases;
    if (!tries_all) weaken(Basis::sampled);
    const std::int64_t repeats = count_repeats();

    std::mt19937_64 random(0);
    for (std::int64_t number = 0; number < std::min(cases, most_cases); ++number) {
      std::map<const void*, std::int64_t> picks;
      std::int64_t digits = number;
      for (const Choice& choice : choices_) {
        picks[choice.subject] = (tries_all ? digits : static_cast<std::int64_t>(random() >> 1)) % choice.count;
        digits /= choice.count;
      }
      for (int warp = 0; warp < warps_; ++warp) {
        values_.start(warp, picks);
        prediction_.cost.add(cost_in_warp(), repeats);
      }
    }
    return prediction_;
  }

 private:
  void weaken(Basis basis) { prediction_.basis = std::max(prediction_.basis, basis); }

  void find_choices() {
    values_.start(0, {});
    const Certainty certainty = values_.value_of(access_.address.total()).certainty;
    if (certainty == Certainty::unknown) weaken(Basis::data);
    if (certainty == Certainty::assumed) weaken(Basis::exhaustive);
    choices_ = values_.assumptions();
    const auto is_partial = [](const Choice& choice) { return !choice.is_complete; };
    if (std::ranges::any_of(choices_, is_partial) || std::ranges::any_of(values_.iterations(), is_partial))
      weaken(Basis::sampled);

    choices_.insert(choices_.end(), values_.iterations().begin(), values_.iterations().end());
    std::erase_if(conditions_, [&](const ir::Expr& condition) {
      values_.start(0, {});
      if (values_.value_of(condition).certainty != Certainty::known) return weaken(Basis::exhaustive), true;
      std::ranges::copy_if(values_.iterations(), std::back_inserter(choices_),
                           [&](const Choice& iteration) { return !is_chosen(iteration.subject); });
      return false;
    });
  }

  bool is_chosen(const void* subject) const { return std::ranges::count(choices_, subject, &Choice::subject) > 0; }

  /// How often the loops that nothing here depends on repeat each case.
  std::int64_t count_repeats() {
    std::int64_t repeats = 1;
    for (const thread::For* loop : loops_) {
      const auto iterations = iteration_count(*loop);
      if (!iterations || loop->goes_on || (*iterations > 0 && repeats > most_repeats / *iterations)) {
        weaken(Basis::exhaustive);
      } else if (!is_chosen(loop->var.get())) {
        repeats *= *iterations;
      }
    }
    return repeats;
  }

  layout::BankCost cost_in_warp() {
    Mask active = Mask().set() >> (warp_size - access_.lanes);
    for (const ir::Expr& condition : conditions_) {
      const Lanes holds = values_.value_of(condition);
      for (int lane = 0; lane < warp_size; ++lane) active[lane] = active[lane] && holds.bits[lane] != 0;
      if (active.none()) return {};
    }
    const Lanes offsets = values_.value_of(access_.address.total());
    layout::WarpAccess access{.bytes = access_.bytes, .is_plain_load = access_.kind == MemoryAccess::Kind::load};
    for (int lane = 0; lane < warp_size; ++lane) {
      // A stand-in may lead outside shared memory. Dropping the top bits keeps the bank.
      if (active[lane]) access.addresses[lane] = static_cast<int>(offsets.bits[lane] % (1 << 30));
    }
    return layout::cost_of(access);
  }

  WarpValues values_;
  int warps_;
  MemoryAccess access_;
  const std::vector<const thread::For*>& loops_;
  std::vector<ir::Expr> conditions_;
  std::vector<Choice> choices_;
  BankPrediction prediction_;
};

class Predictor {
 public:
  explicit Predictor(const thread::Kernel& kernel) : kernel_(kernel), divergence_(kernel) { visit(kernel.body); }

  std::map<const thread::Stmt*, BankPrediction> take() { return std::move(predictions_); }

 private:
  void visit(const thread::Block& block) {
    for (const thread::Stmt& stmt : block) {
      if (const auto* let = std::get_if<thread::Let>(&stmt.node)) {
        around_.definitions[let->var] = let;
      } else if (const auto* shuffle = std::get_if<thread::Shuffle>(&stmt.node); shuffle && !shuffle->lane) {
        around_.definitions[shuffle->result] = shuffle;
      } else if (const auto* loop = std::get_if<thread::For>(&stmt.node)) {
        around_.definitions[loop->var] = loop;
        around_.loops.push_back(loop);
        visit(loop->body);
        around_.loops.pop_back();
      } else if (const auto* branch = std::get_if<thread::If>(&stmt.node)) {
        visit_under(branch->condition, branch->then_body);
        visit_under(ir::negation(branch->condition), branch->else_body);
      } else if (const auto access = memory_access_of(stmt)) {
        if (access->address.buffer->space == ir::Space::shared && access->kind != MemoryAccess::Kind::atomic)
          predictions_[&stmt] = Site(kernel_, divergence_, around_, *access).predict();
      }
    }
  }

  void visit_under(const ir::Expr& condition, const thread::Block& block) {
    around_.conditions.push_back(condition);
    visit(block);
    around_.conditions.pop_back();
  }

  const thread::Kernel& kernel_;
  Divergence divergence_;
  Surroundings around_;
  std::map<const thread::Stmt*, BankPrediction> predictions_;
};

}  // namespace

void BankPrediction::add(const BankPrediction& other) {
  basis = std::max(basis, other.basis);
  cost.add(other.cost);
}

std::map<const thread::Stmt*, BankPrediction> predict_banks(const thread::Kernel& kernel) {
  return Predictor(kernel).take();
}

}  // namespace tilejit::explain
