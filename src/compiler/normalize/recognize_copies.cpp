#include <set>
#include <utility>

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/rough_costs.hpp"
#include "compiler/analysis/sweeps.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/sum.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Makes a `Serial` loop that is all of the body one more dimension, if its order can't matter to a sweep.
Parallel with_inner_loop(Parallel loop) {
  if (loop.body.size() != 1 || !loop.body[0].as<For>()) return loop;
  const For inner = *loop.body[0].as<For>();
  const std::int64_t count = as_integer(inner.stop).value_or(0);
  std::vector<Assignment> assignments;
  if (as_integer(inner.start) != 0 || count < 1 || count * product(loop.extents) > Interval{}.max ||
      !collect_assignments(inner.body, {}, assignments) || assignments.size() != 1 ||
      effects_of(inner.body).reads.contains(assignments[0].target.buffer)) {
    return loop;
  }
  loop.vars.push_back(make_index(inner.var->name, count));
  loop.extents.push_back(static_cast<int>(count));
  loop.body = substitute(inner.body, inner.var, ref(loop.vars.back()));
  return loop;
}

class CopyRecognizer {
 public:
  explicit CopyRecognizer(const Schedule& schedule)
      : schedule_(schedule), changing_(changing_buffers(schedule)), threads_(schedule.kernel.threads) {
    for_each_stmt(schedule.kernel.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>(); gemm && gemm->c.buffer->space == Space::fragment)
        accumulators_.insert(gemm->c.buffer);
    });
    free_registers_ = fragment_budget(schedule);
    for (const Buffer& sums : accumulators_) free_registers_ -= registers_of(tile_shape(sums), sums->dtype);
    if (!schedule.target.has(Feature::tma)) accumulators_ = {};  // their epilogues have nothing to gain
    BufferSet touched_later;
    find_last_uses(schedule.kernel.body, touched_later);
  }

  /// Nothing unless all of the loop's work is recognized.
  std::optional<Block> recognize(const Stmt& stmt) const {
    const Parallel& original = *stmt.as<Parallel>();
    const BufferSet written = effects_of(original.body).writes;
    Parallel loop = unflattened(with_inner_loop(original)), checks = loop;
    const auto is_check = [&](const Stmt& inner) {
      return is_expectation(inner) && std::ranges::none_of(effects_of(inner).reads, [&](const Buffer& buffer) {
               return written.contains(buffer);
             });
    };
    checks.body.assign(loop.body.begin(), std::ranges::find_if_not(loop.body, is_check));
    loop.body.erase(loop.body.begin(), loop.body.begin() + std::ssize(checks.body));
    const auto work = std::ranges::find_if(loop.body, [](const Stmt& stmt) { return !stmt.as<Let>(); });
    const Block lets(loop.body.begin(), work);
    std::vector<Assignment> assignments;
    if (!collect_assignments({work, loop.body.end()}, {}, assignments) || assignments.empty()) return std::nullopt;
    if (!lets.empty() && assignments.size() > 1) return std::nullopt;
    const std::vector<Var> named = vars_bound_in(lets);
    const auto is_unsettled = [&](const Expr& expr) {
      return any_node(expr, [&](const Expr& node) {
        return written.contains(node->buffer) || std::ranges::count(named, node->var) > 0;
      });
    };
    Block out;
    if (!checks.body.empty()) out.emplace_back(std::move(checks), stmt.where());
    for (const Assignment& assignment : assignments) {
      if (std::ranges::any_of(assignment.guards, is_unsettled) ||
          std::ranges::any_of(assignment.target.indices, is_unsettled)) {
        return std::nullopt;
      }
      std::optional<Sweep> target = Sweep::of(assignment.target, loop);
      if (!target || !target->limit(assignment.guards)) return std::nullopt;
      if (assignment.adds && target->region.buffer->space != Space::global) return std::nullopt;
      std::optional<Region> source = is_unsettled(assignment.value) ? std::nullopt : copied(assignment, *target, loop);
      // Where the accumulator dies, the values take its registers.
      const bool is_last_use = last_uses_.contains(&original) && &assignment == &assignments.back();
      const bool fits = is_last_use || registers_of(loop.extents, target->region.buffer->dtype) <= free_registers_;
      if (!source && fits) source = computed(assignment, *target, loop, lets, out);
      if (!source && !is_unsettled(assignment.value)) source = turned(assignment, *target, loop, out);
      if (!source) return std::nullopt;
      Copy copy = plain_copy(*source, target->region);
      copy.where = assignment.where;
      copy.adds = assignment.adds;
      out.emplace_back(std::move(copy), assignment.where);
    }
    return out;
  }

 private:
  std::int64_t registers_of(const std::vector<int>& shape, DType dtype) const {
    return product(shape) * size_of(dtype) / 4 / threads_;
  }

  void find_last_uses(const Block& block, BufferSet& touched_later) {
    for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
      if (const auto* branch = stmt->as<If>()) {
        for (const Block* body : {&branch->then_body, &branch->else_body}) {
          BufferSet after_body = touched_later;
          find_last_uses(*body, after_body);
        }
      }
      bool lives_on = false;
      for (const Buffer& buffer : effects_of(*stmt).touched) {
        if (!accumulators_.contains(buffer)) continue;
        lives_on |= touched_later.contains(buffer);
        touched_later.insert(buffer);
      }
      if (!lives_on) last_uses_.insert(stmt->as<Parallel>());
    }
  }

  /// The source, if the assignment is a copy that has an instruction of its own.
  static std::optional<Region> copied(const Assignment& assignment, const Sweep& target, const Parallel& loop) {
    const std::optional<PaddedLoad> padded = as_padded_load(assignment.value);
    if (!padded || (assignment.adds && !padded->guards.empty())) return std::nullopt;
    const Expr& read = padded->load;
    std::optional<Sweep> source = Sweep::of({read->buffer, read->operands}, loop);
    if (!source || source->order() != target.order() || !source->limit(padded->guards)) return std::nullopt;
    const Space from = read->buffer->space, to = target.region.buffer->space;
    if (from == to || !is_memory(target.region.buffer) || (to == Space::shared && has_valid(target.region)))
      return std::nullopt;
    return source->region;
  }

  /// A transpose between memories goes through a fragment, so that each side can be moved along its own rows.
  std::optional<Region> turned(const Assignment& assignment, const Sweep& target, const Parallel& loop,
                               Block& out) const {
    const std::optional<PaddedLoad> padded = as_padded_load(assignment.value);
    if (!padded || !assignment.guards.empty()) return std::nullopt;
    const std::array sides{padded->load->buffer, target.region.buffer};
    const std::optional<Sweep> source = Sweep::of({sides[0], padded->load->operands}, loop);
    if (!source || source->order() == target.order() || !std::ranges::all_of(sides, is_memory) ||
        !source->region.axes.back().kept || !target.region.axes.back().kept ||
        transposed_side(sides, loop.extents, schedule_) == 0 ||
        registers_of(loop.extents, sides[1]->dtype) > free_registers_) {
      return std::nullopt;
    }
    return through_fragment(assignment, target, loop, {}, out);
  }

  /// An epilogue's values go to a fragment first, since an accumulator's layout suits TMA better than plain stores.
  std::optional<Region> computed(const Assignment& assignment, const Sweep& target, const Parallel& loop,
                                 const Block& lets, Block& out) const {
    const Buffer& tensor = target.region.buffer;
    const std::vector<Var> order = target.order();
    if (order.size() != loop.vars.size()) return std::nullopt;
    // In a shared tile, only stmatrix gains: it transposes as it stores.
    const auto runs_across = [&](const Expr& node) {
      return accumulators_.contains(node->buffer) && node->operands.back()->var != order.back();
    };
    const bool transposes =
        tensor->space == Space::shared && size_of(tensor->dtype) == 2 && any_node(assignment.value, runs_across);
    if (tensor->space != Space::global && !transposes) return std::nullopt;
    bool reads_accumulator = std::ranges::any_of(effects_of(lets).reads,
                                                 [&](const Buffer& buffer) { return accumulators_.contains(buffer); });
    bool needs_guards = may_divide_by_zero(assignment.value);
    for_each_node(assignment.value, [&](const Expr& node) {
      if (node->op != Op::load) return;
      const ElementAccess access{node->buffer, node->operands};
      reads_accumulator |= accumulators_.contains(node->buffer) && is_one_to_one(access, loop);
      needs_guards |=
          node->buffer->space == Space::global ? changing_.contains(node->buffer) : !plain_dims(access, loop);
    });
    if (!reads_accumulator || (needs_guards && !assignment.guards.empty())) return std::nullopt;
    return through_fragment(assignment, target, loop, lets, out);
  }

  static Region through_fragment(const Assignment& assignment, const Sweep& target, const Parallel& loop,
                                 const Block& lets, Block& out) {
    const Buffer& tensor = target.region.buffer;
    const Buffer values = make_buffer(tensor->name + "_values", tensor->dtype, Space::fragment, shape_of(target.region),
                                      assignment.where);
    Parallel epilogue = loop;
    Position at;
    for (const Var& var : target.order()) at.push_back(ref(var));
    epilogue.body = lets;
    epilogue.body.emplace_back(Store{values, at, assignment.value}, assignment.where);
    out.emplace_back(std::move(epilogue), assignment.where);
    return whole(values);
  }

  const Schedule& schedule_;
  BufferSet changing_;
  int threads_;
  BufferSet accumulators_;
  std::int64_t free_registers_ = 0;      ///< Beside those.
  std::set<const Parallel*> last_uses_;  ///< Nothing reads their accumulators afterwards.
};

}  // namespace

Schedule recognize_copies(Schedule schedule) {
  const CopyRecognizer recognizer(schedule);
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const std::optional<Block> copies = stmt.as<Parallel>() ? recognizer.recognize(stmt) : std::nullopt;
    std::ranges::copy(copies.value_or(Block{stmt}), std::back_inserter(out));
  });
  return schedule;
}

}  // namespace tilejit::passes
