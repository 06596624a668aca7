#include "compiler/lower/vectorize.hpp"

#include <bit>
#include <set>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/expr_map.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/pairs.hpp"
#include "compiler/lower/words.hpp"
#include "target/instructions.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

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
    accesses_ = element_accesses(body);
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
  /// The operand of a conversion that the hardware does in pairs, or null.
  Expr converted_in_pairs(const Expr& value) const {
    const bool is_pair =
        value->op == Op::cast && converts_in_pairs(context_, value->operands[0]->dtype, value->dtype, lanes_);
    return is_pair ? value->operands[0] : nullptr;
  }

  /// Whether any lane's value could be computed before the loop.
  bool is_known_ahead(const Expr& expr) const {
    return !any_node(expr, [&](const Expr& node) {
      return bound_in_loop_.contains(node->var) ||
             (node->buffer && (is_memory(node->buffer) || earlier_.writes.contains(node->buffer)));
    });
  }

  bool is_invariant(const Expr& expr) const { return !uses(expr, lane_) && is_known_ahead(expr); }

  Expr word_for(const Expr& value) const {
    return is_known_ahead(value) && !reads_any(value, written_) ? word_holding(value, lane_) : nullptr;
  }

  /// Computes whole words before the loop, where they can be, and gives a lane's part of them.
  Expr in_words(const Expr& value, const std::string& name) {
    const Expr word = word_for(value);
    if (!word) return value;
    const int width = bits_of(value->dtype), in_word = 32 / width;
    const Buffer words = context_.declare(name + "_words", DType::u32, lanes_ / in_word);
    context_.repeat("word", lanes_ / in_word, [&](const Expr& number) {
      context_.emit(thread::Assign{{words, number}, scalar_.value(substitute(word, lane_, number * in_word))});
    });
    const Expr part = ir::apply(Op::shift_right, {load(words, {simplify(ref(lane_) / in_word)}),
                                                  cast(DType::u32, simplify(ref(lane_) % in_word * width))});
    return reinterpret(value->dtype, cast(width == 8 ? DType::u8 : DType::u16, part));
  }

  /// At least a word, which is what instructions move.
  Buffer declare_run(const std::string& name, DType dtype, int count) {
    return context_.declare(name + "_run", dtype, std::max(count, 4 / size_of(dtype)));
  }

  /// The access as a run along the lanes, if it is one that moves from a word to `most_bytes` at a time, or is just two
  /// bytes.
  std::optional<Run> as_run(const Buffer& buffer, std::vector<Expr> indices, int most_bytes = 16) {
    if (indices.empty()) return std::nullopt;
    indices.back() = simplify(indices.back() - ref(lane_));
    return run_from(buffer, std::move(indices), lanes_, most_bytes);
  }

  std::optional<Run> run_from(const Buffer& buffer, std::vector<Expr> indices, int count, int most_bytes) {
    if (!std::ranges::all_of(indices, [&](const Expr& index) { return is_invariant(index); })) return std::nullopt;
    const auto found = std::ranges::find_if(aligned_, [&](const Run& run) {
      return run.buffer == buffer && run.count == count &&
             std::ranges::equal(run.first, indices, [](const Expr& a, const Expr& b) { return same(a, b); });
    });
    const int aligned_width =
        found != aligned_.end() ? found->width : widest_access(context_, buffer, indices.back(), count);
    const int width = std::min(aligned_width, most_bytes / size_of(buffer->dtype));
    if (width < 2 || (width * size_of(buffer->dtype) < 4 && count > width)) return std::nullopt;
    for (Expr& index : indices) index = scalar_.value(index);
    return Run{buffer, std::move(indices), count, width, found != aligned_.end()};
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
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands)
      operands.push_back(hoist(operand, may_be_skipped || (is_lazy(expr->op) && !operands.empty())));
    Expr node = with_operands(expr, std::move(operands));
    if (node->op != Op::load || !is_memory(node->buffer) || earlier_.writes.contains(node->buffer)) return node;
    // A read that is skipped may be outside a tile, or of an element that another iteration writes.
    if (may_be_skipped && !is_safe_to_read(node)) return node;

    if (const auto found = hoisted_.find(node); found != hoisted_.end()) return found->second;
    if (std::ranges::all_of(node->operands, [&](const Expr& index) { return is_invariant(index); })) {
      return hoisted_[node] = scalar_.value(node);
    }
    const auto run = as_run(node->buffer, node->operands);
    if (!run) return hoisted_[node] = from_wider_run(node);
    const Buffer array = declare_run(node->buffer->name, node->dtype, lanes_);
    read_run(context_, *run, {array, integer(0)});
    return hoisted_[node] = load(array, {ref(lane_)});
  }

  /// Where each lane finds an index, counted from `origin`. Empty unless those are constants.
  std::vector<std::int64_t> lane_offsets(const Expr& index, const Expr& origin) const {
    std::vector<std::int64_t> offsets;
    for (int lane = 0; lane < lanes_; ++lane) {
      const auto offset = as_integer(simplify(substitute(index, lane_, integer(lane)) - origin));
      if (!offset) return {};
      offsets.push_back(*offset);
    }
    return offsets;
  }

  /// For lanes that share elements, as in `x(j / 2)`, or whose loads together fill a run, as `x(2 * j)` and
  /// `x(2 * j + 1)` do. Otherwise the load stays.
  Expr from_wider_run(const Expr& node) {
    constexpr std::int64_t longest = 128;
    if (!is_safe_to_read(node)) return node;
    const Expr& column = node->operands.back();
    const Expr origin = simplify(substitute(column, lane_, integer(0)));
    const std::vector<std::int64_t> own = lane_offsets(column, origin);
    if (own.empty() || own[1] == 1) return node;
    std::set<std::int64_t> read(own.begin(), own.end());
    for (const ElementAccess& other : accesses_) {
      if (other.buffer != node->buffer ||
          !std::equal(other.indices.begin(), other.indices.end() - 1, node->operands.begin(), same))
        continue;
      const std::vector<std::int64_t> offsets = lane_offsets(other.indices.back(), origin);
      if (!offsets.empty() && std::abs(offsets[0]) < own[1] && is_safe_to_read(load(other.buffer, other.indices)))
        read.insert(offsets.begin(), offsets.end());
    }
    const int count = count_of(read);
    if (*read.rbegin() - *read.begin() + 1 != count || count > longest || !std::has_single_bit(unsigned(count)))
      return node;

    std::vector<Expr> first = node->operands;
    first.back() = simplify(origin + static_cast<int>(*read.begin()));
    const Expr place = simplify(column - first.back());
    if (any_node(place, [&](const Expr& part) { return part->buffer || (part->var && part->var != lane_); }))
      return node;
    Buffer& array = wider_runs_[count][load(node->buffer, first)];
    if (!array) {
      const auto run = run_from(node->buffer, first, count, 16);
      if (!run) return node;
      array = declare_run(node->buffer->name, node->dtype, count);
      read_run(context_, *run, {array, integer(0)});
    }
    return load(array, {place});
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
    const Buffer array = declare_run(name, value->dtype, lanes_);
    looped.emplace_back(Store{array, {ref(lane_)}, in_words(value, name)}, where);
    return {array, integer(0)};
  }

  /// The same, by arithmetic in pairs after the loop where the value has that form.
  thread::Registers compute(const Expr& value, const std::string& name, const Location& where, const Effects& later,
                            Block& looped) {
    const std::optional<PairOperation> operation = as_pair_operation(value);
    const Expr unconverted = converted_in_pairs(value);
    if (!operation && !unconverted) return collect(value, name, where, later, looped);
    const auto operand = [&](const Expr& part) { return compute(part, name, where, later, looped); };
    const thread::Registers result{context_.declare(name + "_pairs", value->dtype, lanes_), integer(0)};
    const auto in_pairs = [&](const PairOperation& pair) {
      return thread::PairArithmetic{pair.op,
                                    result,
                                    operand(pair.left),
                                    operand(pair.right),
                                    lanes_,
                                    pair.addend ? std::optional(operand(pair.addend)) : std::nullopt};
    };
    const thread::StmtNode step =
        operation ? thread::StmtNode(in_pairs(*operation)) : thread::Move{result, operand(unconverted), lanes_};
    after_loop_.emplace_back([this, step] { context_.emit(step); });
    return result;
  }

  /// Registers that hold the value, or else one that a `Move` converts to it.
  thread::Registers prepare(const Expr& value, const std::string& name, const Location& where, const Effects& later,
                            Block& looped) {
    const Expr unconverted = as_pair_operation(value) ? nullptr : converted_in_pairs(value);
    return compute(unconverted ? unconverted : value, name, where, later, looped);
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
    if (const auto target = as_registers(store.buffer, store.indices)) {
      const Expr value = with_pair_operations(store.value);
      const bool is_move = value->op == Op::load && value->buffer->space == Space::local && !value->operands.empty();
      if (!is_move && !converted_in_pairs(value) && !word_for(value)) return false;
      const thread::Move move{*target, prepare(value, store.buffer->name, where, later, looped), lanes_};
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
    if (!run || run->width * size_of(store.buffer->dtype) < 4) return false;
    const thread::Registers source =
        prepare(with_pair_operations(store.value), store.buffer->name, where, later, looped);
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
  std::vector<ElementAccess> accesses_;
  ExprMap<Expr> hoisted_;
  std::map<int, ExprMap<Buffer>> wider_runs_;  ///< By their length and their first element.
  std::vector<std::function<void()>> after_loop_;
};

}  // namespace

void lower_lanes(Context& context, ScalarLowering& scalar, const Var& lane, const Block& body,
                 std::span<const Run> aligned) {
  Vectorizer(context, scalar, lane, aligned).lower(body);
}

}  // namespace tilejit::lower
