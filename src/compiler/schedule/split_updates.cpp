#include "compiler/schedule/split_updates.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int most_updates = 32;

bool updates_fragment(const Stmt& stmt) {
  return stmt.as<Store>() && stmt.as<Store>()->buffer->space == Space::fragment;
}

Block replaced(const Block& block, const Expr& value, const Expr& by) {
  return map_all_exprs(block, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) { return same(node, value) ? by : node; });
  });
}

/// Has the other statements read the value of the store at `at` from its fragment, where they can.
///
///   p(i) = exp(x(i)); x(i) = exp(x(i))   ->   x(i) = exp(x(i)); p(i) = x(i)
Block sharing_value(const Block& body, std::ptrdiff_t at, const Parallel& loop) {
  const auto keeper = body.begin() + at;
  if (!updates_fragment(*keeper)) return body;
  const Store& store = *keeper->as<Store>();
  const Expr &value = store.value, kept = load(store.buffer, store.indices);
  // Arithmetic may round differently inside a larger expression.
  const bool is_settled = value->var || (value->op >= Op::exp && value->op <= Op::cos);
  if (!is_settled || !is_one_to_one({store.buffer, store.indices}, loop)) return body;
  const auto is_changed_by = [&](const Block& block) {
    const BufferSet written = effects_of(block).writes;
    return any_node(value, [&](const Expr& node) { return written.contains(node->buffer); });
  };

  auto first = keeper;
  while (first != body.begin()) {
    const Block passed{*std::prev(first)};
    const Block rest = replaced(passed, value, constant(value->dtype, 0));
    if (!updates_fragment(passed[0]) || is_changed_by(passed) || effects_of(rest).touched.contains(store.buffer)) break;
    --first;
  }
  while (first != keeper && !any_node(first->as<Store>()->value, [&](const Expr& node) { return same(node, value); }))
    ++first;
  Block later(keeper + 1, body.end());
  if (!is_changed_by({keeper, body.end()}) && !effects_of(later).writes.contains(store.buffer))
    later = replaced(later, value, kept);

  Block out(body.begin(), first);
  out.push_back(*keeper);
  for (const Block& part : {replaced({first, keeper}, value, kept), later})
    out.insert(out.end(), part.begin(), part.end());
  return out;
}

/// The loop's body in a form that needs as few named values as it can.
Block with_values_in_fragments(const Parallel& loop) {
  Block body = loop.body;
  for (std::ptrdiff_t at = 0; at < std::ssize(body); ++at) body = sharing_value(body, at, loop);
  for (std::ptrdiff_t at = std::ssize(body) - 2; at >= 0; --at) {
    const auto* let = body[at].as<Let>();
    if (!let || uses({body.begin() + at + 2, body.end()}, let->var)) continue;
    const auto* user = body[at + 1].as<Store>();
    // A load is as good as its name, and so is a value that is stored as it is.
    if (!user || (let->value->op != Op::load && user->value->var != let->var)) continue;
    body[at + 1] = substitute({body[at + 1]}, let->var, let->value).front();
    body.erase(body.begin() + at);
  }
  return body;
}

/// Neighbours stay together if they touch the same of the GEMMs' buffers.
std::vector<Block> parts_of(const Block& updates, const BufferSet& in_gemms) {
  std::vector<Block> parts;
  std::vector<bool> last_awaited;
  for (const Stmt& update : updates) {
    const BufferSet touched = effects_of(update).touched;
    std::vector<bool> awaited;
    for (const Buffer& buffer : in_gemms) awaited.push_back(touched.contains(buffer));
    if (parts.empty() || awaited != last_awaited) parts.emplace_back();
    parts.back().push_back(update);
    last_awaited = std::move(awaited);
  }
  return parts;
}

}  // namespace

Block with_updates_split(const Block& iteration) {
  Effects gemms;
  for (const Stmt& stmt : iteration) {
    if (as_wgmma(stmt)) add_effects(stmt, gemms);
  }
  Block out;
  for (const Stmt& stmt : iteration) {
    const auto* loop = stmt.as<Parallel>();
    const Block updates = loop && std::ssize(loop->body) <= most_updates ? with_values_in_fragments(*loop) : Block{};
    const std::vector<Block> parts =
        std::ranges::all_of(updates, updates_fragment) ? parts_of(updates, gemms.touched) : std::vector<Block>{};
    if (parts.size() < 2) {
      out.push_back(stmt);
      continue;
    }
    for (const Block& part : parts) out.push_back(map_blocks(stmt, [&](const Block& /*whole*/) { return part; }));
  }
  return out;
}

}  // namespace tilejit::passes
