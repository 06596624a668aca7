#include "compiler/lower/exponents.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/fusion.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/scalar.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// Below it, a shift's rounding error is at most 2^-15.
constexpr double large_shift = 1024;
/// With fewer to a row, testing the shift costs more than fusing saves.
constexpr int fewest_scores = 8;

/// `exponential` takes `score * scale + shift`.
struct Exponent {
  Expr exponential, score, scale, shift;
  layout::FragmentLayout rows;  ///< The loop's steps that change the scale or the shift.
};

Expr f32_constant(double value) { return constant(DType::f32, from_double(value, DType::f32)); }

/// Whether it can be computed before the loop, and at no cost in memory traffic.
bool is_in_registers(const Expr& expr) {
  return !may_divide_by_zero(expr) &&
         !any_node(expr, [](const Expr& node) { return node->op == Op::load && is_memory(node->buffer); });
}

std::optional<Exponent> with_rows(Exponent exponent, const Parallel& loop) {
  const BufferSet written = effects_of(loop.body).writes;
  const Expr per_row = exponent.scale + exponent.shift;
  if (any_node(per_row, [&](const Expr& node) { return written.contains(node->buffer); })) return std::nullopt;
  exponent.rows = loop.layout.value();
  std::erase_if(exponent.rows.registers,
                [&](const layout::Digit& digit) { return !uses(per_row, loop.vars[digit.dim]); });
  const bool pays =
      layout::slot_count(loop.layout->registers) >= fewest_scores * layout::slot_count(exponent.rows.registers);
  return pays ? std::optional(std::move(exponent)) : std::nullopt;
}

std::optional<Exponent> as_exponent(const Expr& node, const Parallel& loop) {
  if (!is_exponential(node->op) || node->dtype != DType::f32 || !is_in_registers(node)) return std::nullopt;
  const Expr& sum = node->operands[0];
  if (sum->op != Op::add && sum->op != Op::subtract) return std::nullopt;
  for (int side = 0; side < (sum->op == Op::add ? 2 : 1); ++side) {
    const Expr &product = sum->operands[side], &other = sum->operands[1 - side];
    if (product->op != Op::multiply) continue;
    const Expr shift = sum->op == Op::add ? other : ir::apply(Op::negate, {other});
    for (const int first : {0, 1}) {
      const Expr &score = product->operands[first], &scale = product->operands[1 - first];
      const auto is_fragment = [](const Expr& part) { return part->buffer && part->buffer->space == Space::fragment; };
      if (!any_node(score, is_fragment)) continue;
      if (auto exponent = with_rows({node, score, scale, shift}, loop)) return exponent;
    }
  }
  return std::nullopt;
}

/// Only the first statement sees the registers as they are before the loop.
std::optional<Exponent> find_exponent(const Parallel& loop) {
  std::optional<Exponent> found;
  if (loop.body.empty()) return found;
  for_each_expr(loop.body.front(), [&](const Expr& expr) {
    for_each_node(expr, [&](const Expr& node) {
      if (!found) found = as_exponent(node, loop);
    });
  });
  return found;
}

/// The exponent over the scale, for a row with a large shift, and whether a row is such a one.
std::pair<Expr, Expr> shifted_score(const Exponent& exponent) {
  const auto size = [](const Expr& value) { return ir::apply(Op::abs, {value}); };
  const Expr is_large = less(f32_constant(large_shift), size(exponent.shift));
  const Expr exact = factor_exponent(exponent.exponential)->operands[0];
  if (exact->op == Op::multiply && same(exact->operands[1], exponent.scale)) return {exact->operands[0], is_large};
  const Expr is_invertible =
      both(less(f32_constant(0x1p-100), size(exponent.scale)), less(size(exponent.scale), f32_constant(0x1p100)));
  return {exact * ir::apply(Op::divide, {f32_constant(1), exponent.scale}), both(is_large, is_invertible)};
}

void store_at_each_step(Context& context, const Parallel& loop, const layout::FragmentLayout& steps,
                        const Store& store) {
  for_each_step(context, steps, std::vector(loop.vars.size(), true), [&](const Step& step) {
    ScalarLowering scalar(context, boolean(true));
    for (std::size_t dim = 0; dim < loop.vars.size(); ++dim)
      scalar.bind(loop.vars[dim], step.position[dim], step.offset[dim]);
    context.when(step.is_inside, [&] {
      context.emit(thread::Assign{scalar.registers_of(store.buffer, store.indices), scalar.value(store.value)});
    });
  });
}

}  // namespace

Block fuse_exponent(Context& context, const Parallel& loop) {
  const std::optional<Exponent> exponent = find_exponent(loop);
  if (!exponent) return loop.body;
  const auto [shifted, is_large] = shifted_score(*exponent);

  const Buffer scores = context.declare_fragment("scores", DType::f32, *loop.layout);
  std::vector<Expr> at;
  for (const Var& var : loop.vars) at.push_back(ref(var));
  store_at_each_step(context, loop, *loop.layout, {scores, at, exponent->score});

  const Buffer flag = context.declare("has_large_shift", DType::i32, 1);  // `||` would make a branch for each row
  const Expr has_large = load(flag, {integer(0)});
  context.emit(thread::Assign{{flag, integer(0)}, integer(0)});
  store_at_each_step(context, loop, exponent->rows,
                     {flag, {integer(0)}, ir::apply(Op::bit_or, {has_large, cast(DType::i32, is_large)})});
  const Store shift_large{scores, at, select(is_large, shifted, load(scores, at))};
  context.emit(thread::If{
      .condition = negation(is_zero(has_large)),
      .then_body = context.capture([&] { store_at_each_step(context, loop, *loop.layout, shift_large); }),
      .only_saves_time = true,
  });

  const Expr small_shift = select(is_large, f32_constant(0), exponent->shift);
  const Expr sum = ir::apply(Op::fma, {load(scores, at), exponent->scale, small_shift});
  Block body = loop.body;
  body.front() = map_exprs(body.front(), [&](const Expr& expr) {
    return rewrite(
        expr, [&](const Expr& node) { return same(node, exponent->exponential) ? with_operands(node, {sum}) : node; });
  });
  return body;
}

}  // namespace tilejit::lower
