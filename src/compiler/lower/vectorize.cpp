#include "compiler/lower/vectorize.hpp"

#include <set>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/expr_map.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "target/instructions.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// The operand of a conversion that the hardware does in pairs, or null.
Expr rounded_in_pairs(const Expr& value) {
  const bool is_pair = value->op == Op::cast && value->operands[0]->dtype == DType::f32 &&
                       (value->dtype == DType::f16 || value->dtype == DType::bf16);
  return is_pair ? value->operands[0] : nullptr;
}

bool reads_any(const Expr& expr, const BufferSet& buffers) {
  return any_node(expr, [&](const Expr& node) { return node->buffer && buffers.contains(node->buffer); });
}

class Vectorizer {
 public:
  Vectorizer(Context& context, ScalarLowering& scalar, Var lane, std::span<const Run> aligned)
      : context_(context),
        scalar_(scalar),
        lane_(std::move(lane)),
        lanes_(static_cast<int>(lane_->range.max) + 1),
        aligned_(aligned) {}

  void lower(const Block& body) {
    written_ = effects_of(body).writes;
    const auto* branch = body.size() == 1 ? body[0].as<If>() : nullptr;
    if (branch && branch->else_body.empty() && !uses(branch->condition, lane_) &&
        !reads_any(branch->condition, written_)) {
      return context_.when(scalar_.value(branch->condition), [&] { lower(branch->then_body); });
    }

    // What the statements after each one do.
    std::vector<Effects> later(body.size());
    for (int at = count_of(body) - 1; at > 0; --at) {
      later[at - 1] = later[at];
      add_effects(body[at], later[at - 1]);
    }
    Block looped;
    for (std::size_t at = 0; at < body.size(); ++at) {
      context_.set_location(body[at].where());
      const Stmt stmt = map_exprs(body[at], [&](const Expr& expr) { return hoist(expr, false); });
      if (!sink(stmt, later[at], looped)) looped.push_back(stmt);
      add_effects(body[at], earlier_);
      if (const auto* let = stmt.as<Let>()) bound_in_loop_.insert(let->var);
      if (const auto* atomic = stmt.as<Atomic>(); atomic && atomic->previous) bound_in_loop_.insert(atomic->previous);
    }
    if (!looped.empty()) {
      thread::Block lowered = context_.capture([&] { scalar_.lower(looped); });
      context_.emit(thread::For{lane_, integer(0), integer(lanes_), thread::Unroll::fully, std::move(lowered)});
    }
    for (const auto& finish : after_loop_) finish();
  }

 private:
  /// Whether the expression has one value in all lanes, and has it before the loop.
  bool is_invariant(const Expr& expr) const {
    return !any_node(expr, [&](const Expr& node) {
      return node->var == lane_ || bound_in_loop_.contains(node->var) ||
             (node->buffer && (is_memory(node->buffer) || earlier_.writes.contains(node->buffer)));
    });
  }

  /// The access as a run along the lanes, if it is one that moves from a word to `most_bytes` at a time.
  std::optional<Run> as_run(const Buffer& buffer, std::vector<Expr> indices, int most_bytes = 16) {
    if (indices.empty()) return std::nullopt;
    indices.back() = simplify(indices.back() - ref(lane_));
    if (!std::ranges::all_of(indices, [&](const Expr& index) { return is_invariant(index); })) return std::nullopt;
    const auto found = std::ranges::find_if(aligned_, [&](const Run& run) {
      return run.buffer == buffer &&
             std::ranges::equal(run.first, indices, [](const Expr& a, const Expr& b) { return same(a, b); });
    });
    const int aligned_width =
        found != aligned_.end() ? found->width : widest_access(context_, buffer, indices.back(), lanes_);
    const int width = std::min(aligned_width, most_bytes / size_of(buffer->dtype));
    if (width < 2 || width * size_of(buffer->dtype) < 4) return std::nullopt;
    for (Expr& index : indices) index = scalar_.value(index);
    return Run{buffer, std::move(indices), lanes_, width, found != aligned_.end()};
  }

  /// The access as whole words of consecutive registers, if it is that.
  std::optional<thread::Registers> as_registers(const Buffer& buffer, const std::vector<Expr>& indices) const {
    if (is_memory(buffer) || indices.empty() || lanes_ * size_of(buffer->dtype) < 4) return std::nullopt;
    const auto [array, index] = scalar_.registers_of(buffer, indices);
    const Expr first = simplify(index - ref(lane_));
    if (uses(first, lane_) || !is_multiple(first, std::max(1, 4 / size_of(buffer->dtype)))) return std::nullopt;
    return thread::Registers{array, first};
  }

  /// Reads before the loop what can be read there. Iterations are independent, so only this one's writes are in the
  /// way.
  Expr hoist(const Expr& expr, bool may_be_skipped) {
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands)
      operands.push_back(hoist(operand, may_be_skipped || (is_lazy && !operands.empty())));
    Expr node = with_operands(expr, std::move(operands));
    if (node->op != Op::load || !is_memory(node->buffer) || earlier_.writes.contains(node->buffer)) return node;
    // A read that is skipped may be outside a tile, or of an element that another iteration writes.
    if (may_be_skipped && !is_safe_to_read(node)) return node;

    if (const auto found = hoisted_.find(node); found != hoisted_.end()) return found->second;
    if (std::ranges::all_of(node->operands, [&](const Expr& index) { return is_invariant(index); })) {
      return hoisted_[node] = scalar_.value(node);
    }
    const auto run = as_run(node->buffer, node->operands);
    if (!run) return node;
    const Buffer array = context_.declare(node->buffer->name + "_run", node->dtype, lanes_);
    read_run(context_, *run, {array, integer(0)});
    return hoisted_[node] = load(array, {ref(lane_)});
  }

  bool is_safe_to_read(const Expr& node) const {
    if (written_.contains(node->buffer) || may_divide_by_zero(node)) return false;
    return node->buffer->space == Space::global || is_true(simplify(in_bounds(node->buffer, node->operands)));
  }

  /// Registers that hold `value` for every lane once the loop is over.
  thread::Registers collect(const Expr& value, const std::string& name, const Location& where, const Effects& later,
                            Block& looped) {
    if (value->op == Op::load && !later.writes.contains(value->buffer)) {
      if (const auto registers = as_registers(value->buffer, value->operands)) return *registers;
    }
    const Buffer array = context_.declare(name + "_run", value->dtype, lanes_);
    looped.emplace_back(Store{array, {ref(lane_)}, value}, where);
    return {array, integer(0)};
  }

  /// Moves a store or an atomic addition behind the loop, if that makes it wider.
  bool sink(const Stmt& stmt, const Effects& later, Block& looped) {
    if (const auto* store = stmt.as<Store>()) return sink_store(*store, stmt.where(), later, looped);
    const auto* atomic = stmt.as<Atomic>();
    if (!atomic || atomic->op != Op::add || atomic->previous || atomic->buffer->space != Space::global) return false;
    if (later.touched.contains(atomic->buffer)) return false;
    const int most_bytes = widest_atomic_add(atomic->buffer->dtype, context_.schedule().target.features);
    return sink_run({atomic->buffer, atomic->indices, atomic->value}, add_run, most_bytes, stmt.where(), later, looped);
  }

  bool sink_store(const Store& store, const Location& where, const Effects& later, Block& looped) {
    if (later.touched.contains(store.buffer)) return false;
    const Expr unrounded = rounded_in_pairs(store.value);
    const Expr value = unrounded ? unrounded : store.value;
    if (const auto target = as_registers(store.buffer, store.indices)) {
      const bool is_move = value->op == Op::load && value->buffer->space == Space::local && !value->operands.empty();
      if (!unrounded && !is_move) return false;
      const thread::Move move{*target, collect(value, store.buffer->name, where, later, looped), lanes_};
      after_loop_.emplace_back([this, move] { context_.emit(move); });
      return true;
    }
    return is_memory(store.buffer) && sink_run(store, write_run, 16, where, later, looped);
  }

  bool sink_run(const Store& store, decltype(&write_run) write, int most_bytes, const Location& where,
                const Effects& later, Block& looped) {
    const auto reads_updated = [&](const Expr& index) { return reads_any(index, written_); };
    if (std::ranges::any_of(store.indices, reads_updated)) return false;
    const auto run = as_run(store.buffer, store.indices, most_bytes);
    if (!run) return false;
    const Expr unrounded = rounded_in_pairs(store.value);
    const thread::Registers source =
        collect(unrounded ? unrounded : store.value, store.buffer->name, where, later, looped);
    after_loop_.emplace_back([this, write, run, source, where] {
      context_.set_location(where);
      write(context_, *run, converted(context_, source, run->buffer->dtype, lanes_), scalar_.is_writer());
    });
    return true;
  }

  Context& context_;
  ScalarLowering& scalar_;
  Var lane_;
  int lanes_;
  std::span<const Run> aligned_;
  BufferSet written_;
  Effects earlier_;
  std::set<Var> bound_in_loop_;
  ExprMap<Expr> hoisted_;
  std::vector<std::function<void()>> after_loop_;
};

}  // namespace

void lower_lanes(Context& context, ScalarLowering& scalar, const Var& lane, const Block& body,
                 std::span<const Run> aligned) {
  Vectorizer(context, scalar, lane, aligned).lower(body);
}

}  // namespace tilejit::lower
