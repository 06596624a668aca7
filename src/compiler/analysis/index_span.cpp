#include "compiler/analysis/index_span.hpp"

#include "compiler/ir/simplify.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool have_same_origin(const IndexSpan& a, const IndexSpan& b) {
  return add_scaled(a.origin, b.origin, -1).terms.empty();
}

}  // namespace

bool IndexSpan::uses(const Var& var) const {
  return std::ranges::any_of(origin.terms, [&](const Term& term) { return ir::uses(term.atom, var); });
}

bool IndexSpan::step_back(const Var& counter) {
  constexpr std::int64_t far = std::int64_t{1} << 40;
  const auto follows = [&](const Term& term) { return ir::uses(term.atom, counter); };
  const auto term = std::ranges::find_if(origin.terms, follows);
  if (term->atom->var != counter || term->factor < 0 || std::ranges::count_if(origin.terms, follows) > 1) return false;
  if (offsets.min != -far) offsets = {-far, offsets.max - term->factor};
  return true;
}

bool IndexSpan::operator==(const IndexSpan& other) const {
  return offsets.min == other.offsets.min && offsets.max == other.offsets.max && have_same_origin(*this, other);
}

std::vector<IndexSpan> spans_of(const ElementAccess& access, const std::vector<Var>& inner) {
  const auto varies = [&](const Expr& node) {
    return node->op == Op::load || node->op == Op::call || std::ranges::count(inner, node->var) > 0;
  };
  std::vector<IndexSpan> spans;
  for (const Expr& index : access.indices) {
    if (index->dtype != DType::i32) return {};
    const Sum sum = to_sum(simplify(index));
    Sum origin, offset{{}, sum.constant};
    for (const Term& term : sum.terms) (any_node(term.atom, varies) ? offset : origin).terms.push_back(term);
    spans.push_back({std::move(origin), range_of(offset)});
  }
  return spans;
}

bool are_apart(const std::vector<IndexSpan>& a, const std::vector<IndexSpan>& b) {
  for (std::size_t dim = 0; dim < std::min(a.size(), b.size()); ++dim) {
    const Interval &first = a[dim].offsets, &second = b[dim].offsets;
    if ((first.max < second.min || second.max < first.min) && have_same_origin(a[dim], b[dim])) return true;
  }
  return false;
}

}  // namespace tilejit::passes
