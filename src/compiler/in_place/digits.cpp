#include "compiler/in_place/digits.hpp"

#include <algorithm>
#include <optional>

#include "compiler/ir/simplify.hpp"

namespace tilejit::passes::in_place {
namespace {

using Radices = std::vector<ir::Expr>;

/// number / (the product of `below`) % (the product of `radix`). The leading digit has no radix.
struct MixedDigit {
  ir::Expr number;
  Radices below;
  std::optional<Radices> radix;
};

Radices joined(Radices a, const Radices& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Radices radices_in(const ir::Expr& product) {
  if (product->op != ir::Op::multiply) return {product};
  return joined(radices_in(product->operands[0]), radices_in(product->operands[1]));
}

/// Nothing unless all of `some` are among `all`.
std::optional<Radices> without(Radices all, const Radices& some) {
  for (const ir::Expr& radix : some) {
    const auto found = std::ranges::find_if(all, [&](const ir::Expr& own) { return ir::same(own, radix); });
    if (found == all.end()) return std::nullopt;
    all.erase(found);
  }
  return all;
}

/// Only `/` and `%` count: they take a number apart exactly, whatever the signs.
MixedDigit digit_of(const ir::Expr& index, const std::function<bool(const ir::Expr&)>& is_fixed) {
  if ((index->op != ir::Op::divide && index->op != ir::Op::remainder) || !is_fixed(index->operands[1])) return {index};
  MixedDigit digit = digit_of(index->operands[0], is_fixed);
  const Radices divisor = radices_in(index->operands[1]);
  const std::optional<Radices> rest = digit.radix ? without(*digit.radix, divisor) : std::nullopt;
  if (digit.radix && !rest) return {index};
  if (index->op == ir::Op::remainder) return {digit.number, digit.below, divisor};
  return {digit.number, joined(digit.below, divisor), rest};
}

bool reaches_leading_digit(const MixedDigit& digit, const std::vector<MixedDigit>& digits) {
  if (!digit.radix) return true;
  const Radices above = joined(digit.below, *digit.radix);
  return !digit.radix->empty() && std::ranges::any_of(digits, [&](const MixedDigit& next) {
    return ir::same(next.number, digit.number) && next.below.size() == above.size() && without(above, next.below) &&
           reaches_leading_digit(next, digits);
  });
}

}  // namespace

std::vector<ir::Expr> spelled_numbers(std::span<const ir::Expr> indices,
                                      const std::function<bool(const ir::Expr&)>& is_fixed) {
  std::vector<MixedDigit> digits;
  for (const ir::Expr& index : indices) digits.push_back(digit_of(index, is_fixed));
  std::vector<ir::Expr> numbers;
  for (const MixedDigit& digit : digits) {
    if (digit.below.empty() && digit.radix && reaches_leading_digit(digit, digits)) numbers.push_back(digit.number);
  }
  return numbers;
}

}  // namespace tilejit::passes::in_place
