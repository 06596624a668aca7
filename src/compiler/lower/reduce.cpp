#include <cmath>
#include <limits>
#include <numeric>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/layout/reduction.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/runs.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// The value that leaves every other one as it is.
Expr identity_of(Op op, DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double value = op == Op::min || op == Op::min_nan ? infinity : -infinity;  // an integer saturates
  if (op == Op::add) value = -0.0;
  if (is_float(dtype) && (op == Op::min || op == Op::max)) value = std::nan("");
  return constant(dtype, from_double(value, dtype));
}

class Reducer {
 public:
  Reducer(Context& context, const FragmentReduce& reduce)
      : context_(context),
        reduce_(reduce),
        source_(context.fragment_layout(reduce.source)),
        target_(context.fragment_layout(reduce.target)),
        results_(context.registers(reduce.target)),
        identity_(identity_of(reduce.op, results_->dtype)),
        exchange_(layout::exchange_for(source_, reduce.dim)) {}

  void within_thread() {
    for_each_step(context_, source_, std::vector(source_.shape.size(), true), [&](const Step& step) {
      Expr value =
          cast(results_->dtype, load(context_.registers(reduce_.source), {number_of(source_.registers, step.offset)}));
      if (reduce_.absolute) value = ir::apply(Op::abs, {value});
      const Expr result = number_of(target_.registers, step.offset);
      value = select(step.is_inside, value, identity_);
      const Expr folded = ir::apply(reduce_.op, {load(results_, {result}), value});
      context_.emit(
          thread::Assign{{results_, result}, select(simplify(is_zero(step.offset[reduce_.dim])), value, folded)});
    });
  }

  /// Leaves each result in one of the lanes that `within_warp` joins.
  void split() {
    int lanes = 0;
    for (const int mask : exchange_.shuffle_masks) lanes |= mask;
    const Expr keeps = is_zero(ir::apply(Op::bit_and, {context_.thread(), integer(lanes)}));
    for_each_result([&](const Expr& result) {
      context_.emit(thread::Assign{{results_, result}, select(keeps, load(results_, {result}), identity_)});
    });
  }

  void within_warp() {
    if (exchange_.shuffle_masks.empty()) return;
    for_each_result([&](const Expr& result) {
      for (const int mask : exchange_.shuffle_masks) {
        const Var other = make_var("other", results_->dtype);
        context_.emit(thread::Shuffle{other, load(results_, {result}), mask});
        fold(result, ref(other));
      }
    });
  }

  /// Every thread folds all the parts in one order, so replicas agree bit for bit.
  void across_warps() {
    const Buffer& scratch = reduce_.scratch;
    const int parts = exchange_.parts;
    const std::vector<Expr> role = coordinates_of(exchange_.digits, context_.thread(), 2);
    for_each_result([&](const Expr& result) {
      const thread::Address address = address_of(context_, scratch, {first_part(result) + role[0]});
      context_.emit(thread::Write{address, load(results_, {result}), simplify(is_zero(role[1]))});
    });
    context_.barrier();
    for_each_result([&](const Expr& result) {
      const Buffer all = context_.declare("parts", scratch->dtype, parts);
      const int width = std::gcd(parts, 16 / size_of(scratch->dtype));
      read_run(context_, {scratch, {first_part(result)}, parts, width}, {all, integer(0)});
      context_.emit(thread::Assign{{results_, result}, identity_});
      context_.repeat("part", parts, [&](const Expr& part) { fold(result, load(all, {part})); });
    });
  }

 private:
  void for_each_result(const std::function<void(const Expr&)>& body) {
    context_.repeat("r", layout::slot_count(target_.registers), body);
  }

  void fold(const Expr& result, const Expr& value) {
    context_.emit(thread::Assign{{results_, result}, ir::apply(reduce_.op, {load(results_, {result}), value})});
  }

  /// Where the parts of one of this thread's results start.
  Expr first_part(const Expr& result) const {
    std::vector<layout::Digit> holders = target_.threads;
    int count = 1;
    for (layout::Digit& digit : holders) {
      if (digit.dim == layout::replicated) continue;
      digit = {digit.extent, 0, count};
      count *= digit.extent;
    }
    return (result * count + coordinates_of(holders, context_.thread(), 1)[0]) * exchange_.parts;
  }

  Context& context_;
  const FragmentReduce& reduce_;
  const layout::FragmentLayout& source_;
  const layout::FragmentLayout& target_;
  Buffer results_;
  Expr identity_;
  layout::Exchange exchange_;
};

}  // namespace

void lower_reduce(Context& context, const FragmentReduce& reduce) {
  context.comment(fmt::format("reduce {} along dimension {}", reduce.source->name, reduce.dim));
  Reducer reducer(context, reduce);
  reducer.within_thread();
  if (!reduce.within_thread) reducer.within_warp();
  if (reduce.scratch) reducer.across_warps();
}

void lower_split_sum(Context& context, const SplitSum& sum) {
  context.comment(fmt::format("{} the lanes' parts of {}", sum.join ? "join" : "start", sum.total->name));
  const FragmentReduce reduce{Op::add, sum.source, sum.total, sum.dim};
  Reducer reducer(context, reduce);
  sum.join ? reducer.within_warp() : reducer.split();
}

}  // namespace tilejit::lower
