#include "base/math.hpp"
#include "compiler/analysis/in_flight.hpp"
#include "compiler/analysis/rough_costs.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/schedule/expand_stages.hpp"
#include "compiler/schedule/list_scheduler.hpp"
#include "compiler/schedule/replay.hpp"
#include "compiler/schedule/split_updates.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// What a ruled-out order must have promised, in percent, for the user to be told unasked.
constexpr int gain_to_remark = 10;

class LoopScheduler {
 public:
  explicit LoopScheduler(Schedule& schedule) : schedule_(schedule) {}

  Block schedule(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      // Peeling an iteration at every level of a nest would double the code each time.
      if (loop && loop->stages > 0 && !any_stmt(loop->body, is_pipelined_gemm_loop)) {
        std::ranges::copy(schedule_loop(stmt), std::back_inserter(out));
      } else if (loop || stmt.as<If>()) {
        out.push_back(map_blocks(stmt, [&](const Block& nested) { return schedule(nested); }));
      } else {
        out.insert(passes_last_branch(stmt, out) ? out.end() - 1 : out.end(), stmt);
      }
    }
    return out;
  }

 private:
  static bool has_wgmma(const Block& block) { return any_stmt(block, as_wgmma); }
  static bool is_pipelined_gemm_loop(const Stmt& stmt) {
    return stmt.as<For>() && stmt.as<For>()->stages > 0 && has_wgmma(stmt.as<For>()->body);
  }

  /// A slot that an epilogue doesn't read can go back to the producer before it.
  static bool passes_last_branch(const Stmt& stmt, const Block& before) {
    const auto* release = stmt.as<ChannelRelease>();
    if (!release || release->channel->written_by_role || before.empty() || !before.back().as<If>()) return false;
    const BufferSet touched = effects_of(before.back()).touched;
    return std::ranges::none_of(release->channel->tiles, [&](const Buffer& tile) { return touched.contains(tile); });
  }

  Block schedule_loop(const Stmt& stmt) {
    const For& loop = *stmt.as<For>();
    if (!has_wgmma(loop.body)) return {stmt};
    for_each_stmt(loop.body, [&](const Stmt& inner) {
      if (!inner.as<Print>() || is_expectation(inner)) return;
      schedule_.asides.push_back(
          {Remark::Kind::pipeline, inner.where(), "no statement moves past a print", "remove it before timing"});
    });
    // Other roles count on the order of the work between signals.
    const bool is_by_hand = meets_other_roles(stmt);
    GuardedBody body = GuardedBody::of(loop.body);
    if (!is_by_hand) body.work = with_branches_ordered(body.work);
    const std::optional<DependenceGraph> graph = graph_of(body.work, stmt.where());
    LoopEstimate& estimate = schedule_.loop_estimates.emplace_back(stmt.where());
    if (!graph) return {map_blocks(stmt, [&](const Block& /*written*/) { return body.around(body.work); })};

    const LoopOrder order = is_by_hand ? written_order(*graph, schedule_) : search(*graph, stmt.where(), {});
    estimate.cycles = order.cycles;
    estimate.is_order_free = !is_by_hand && !note_kept_order(*graph, stmt.where());
    for (int node = 0; node < count_of(*graph); ++node) {
      if (order.late[node]) estimate.late.push_back((*graph)[node].stmt);
    }
    return expand_stages(stmt, body, *graph, order);
  }

  /// Returns whether any of the written order binds the search.
  bool note_kept_order(const DependenceGraph& graph, const Location& where) {
    const auto gemms = std::ranges::count_if(graph, &GraphNode::is_gemm);
    if (gemms > most_permuted_gemms) {
      schedule_.asides.push_back({Remark::Kind::pipeline, where,
                                  fmt::format("this loop's {} GEMMs keep their written order: up to {} are permuted",
                                              gemms, most_permuted_gemms)});
    }
    for (const GraphNode& node : graph) {
      if (!nests_waits(node.stmt)) continue;
      schedule_.asides.push_back(
          {Remark::Kind::pipeline, node.stmt.where(),
           "no statement moves past this one: it waits for tiles that are loaded in the written order"});
    }
    return gemms > most_permuted_gemms || std::ranges::any_of(graph, &GraphNode::is_fence);
  }

  Block with_branches_ordered(const Block& block) {
    return expand_stmts(block, [&](const Stmt& stmt, Block& out) {
      const Obstacle stays{"the loop does more than this branch, or the branch reads what the loop writes",
                           "let one guard enclose the whole body, and read only tensors that the kernel never writes"};
      const auto order = [&](const Block& body) {
        const std::optional<DependenceGraph> graph = graph_of(body, stmt.where());
        return graph ? in_order(*graph, search(*graph, stmt.where(), stays)) : body;
      };
      out.push_back(stmt.as<If>() ? map_blocks(stmt, order) : stmt);
    });
  }

  /// Nothing if there is nothing to overlap, or too much.
  std::optional<DependenceGraph> graph_of(const Block& work, const Location& where) {
    if (std::ranges::none_of(work, as_wgmma)) return std::nullopt;
    const Block nodes = with_updates_split(work);
    if (count_of(nodes) <= max_graph_nodes) return build_graph(nodes);
    schedule_.remarks.push_back(
        {Remark::Kind::pipeline, where,
         fmt::format("this loop runs in the order written: an iteration has over {} statements", max_graph_nodes),
         "unroll less, or join neighbouring Parallel loops"});
    return std::nullopt;
  }

  LoopOrder search(const DependenceGraph& graph, const Location& where, const Obstacle& no_late_nodes) {
    const auto [best, faster] = search_orders(graph, schedule_, no_late_nodes);
    if (faster.obstacle) {
      // Tiles that fill the registers are usually worth more than the overlap.
      const bool matters = !faster.lacks_registers && std::int64_t{100} * (best.cycles - faster.order.cycles) >=
                                                          std::int64_t{gain_to_remark} * best.cycles;
      (matters ? schedule_.remarks : schedule_.asides)
          .push_back({Remark::Kind::pipeline, where,
                      fmt::format("a schedule with more overlap, about {} cycles in place of {}, is ruled out: {}",
                                  faster.order.cycles, best.cycles, faster.obstacle.reason),
                      faster.obstacle.remedy});
    } else {
      note_if_serial(graph, best, where);
    }
    return best;
  }

  /// Names the dependence that keeps the tensor cores and the other work apart.
  void note_if_serial(const DependenceGraph& graph, const LoopOrder& order, const Location& where) {
    int gemm_cycles = 0, other_cycles = 0;
    for (const GraphNode& node : graph)
      (node.is_gemm ? gemm_cycles : other_cycles) += rough_cycles(node.stmt, schedule_);
    const bool has_fence = std::ranges::any_of(graph, &GraphNode::is_fence);  // its cause has a remark of its own
    if (has_fence || 100 * other_cycles < gain_to_remark * gemm_cycles || Replay(graph, schedule_).overlaps(order))
      return;
    for (const GraphNode& node : graph) {
      for (int gemm = 0; gemm < count_of(graph); ++gemm) {
        const Buffer shared =
            node.awaits[gemm] ? awaited_buffer(node.stmt, node.effects, *as_wgmma(graph[gemm].stmt)) : nullptr;
        if (!shared) continue;
        const Gemm& operands = as_wgmma(graph[gemm].stmt)->gemm;
        const bool is_carried = shared == operands.c.buffer && !is_true(operands.clear);
        schedule_.asides.push_back(
            {Remark::Kind::pipeline, where,
             fmt::format(
                 "nothing runs beside this loop's GEMMs: line {} waits for the one of line {}, since both use {}",
                 node.stmt.where().line(), graph[gemm].stmt.where().line(), shared->name),
             is_carried ? "" : "take two steps in each iteration, each with its own " + shared->name});
        return;
      }
    }
  }

  Schedule& schedule_;
};

}  // namespace

Schedule schedule_loops(Schedule schedule) {
  schedule.kernel.body = LoopScheduler(schedule).schedule(schedule.kernel.body);
  return schedule;
}

}  // namespace tilejit::passes
