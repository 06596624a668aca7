#include "compiler/schedule/replay.hpp"

#include <deque>

#include "base/math.hpp"
#include "compiler/analysis/in_flight.hpp"
#include "compiler/analysis/rough_costs.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

constexpr int replayed_iterations = 4;

}  // namespace

Replay::Replay(const DependenceGraph& graph, const Schedule& schedule) : graph_(graph) {
  Block body;
  for (const GraphNode& node : graph) body.push_back(node.stmt);
  const Effects all = effects_of(body);
  for (int node = 0; node < count_of(graph); ++node) {
    cycles_.push_back(rough_cycles(graph[node].stmt, schedule));
    end_with_iteration_[node] = graph[node].is_gemm && !may_outlast_iteration(*as_wgmma(graph[node].stmt), body);
  }
  for (const Buffer& buffer : all.touched) {
    if (buffer->space != Space::fragment) continue;
    Fragment& fragment = fragments_.emplace_back(registers_for(buffer, schedule));
    for (int node = 0; node < count_of(graph); ++node) {
      // A write of a part keeps no more alive than the next read does.
      const Effects& effects = graph[node].effects;
      fragment.readers[node] =
          effects.reads.contains(buffer) || (graph[node].is_gemm && effects.touched.contains(buffer));
      fragment.overwriters[node] = effects.writes.contains(buffer) && !effects.reads.contains(buffer);
    }
  }
}

int Replay::play(const LoopOrder& order, const std::function<void(int, const NodeSet&)>& step) const {
  struct Issued {
    int node, iteration, done_at;
  };
  std::deque<Issued> queue;
  NodeSet running;
  int now = 0, tensor_cores_free = 0, last_start = 0;
  const auto await = [&](const auto& test) {
    for (auto count = queue.rend() - std::find_if(queue.rbegin(), queue.rend(), test); count > 0; --count) {
      now = std::max(now, queue.front().done_at);
      queue.pop_front();
    }
    running.reset();
    for (const Issued& gemm : queue) running.set(gemm.node);
  };
  for (int iteration = 0; iteration < replayed_iterations; ++iteration) {
    last_start = now;
    for (const int node : order.nodes) {
      if ((graph_[node].awaits & running).any())
        await([&](const Issued& gemm) { return graph_[node].awaits[gemm.node]; });
      if (graph_[node].is_gemm) {
        tensor_cores_free = std::max(tensor_cores_free, now) + cycles_[node];
        queue.push_back({node, iteration, tensor_cores_free + wgmma_latency});
        await([&](const Issued& gemm) { return gemm.iteration < iteration; });
      } else {
        now += cycles_[node];
      }
      if (step) step(node, running);
    }
    if ((running & end_with_iteration_).any()) await([](const Issued& /*gemm*/) { return true; });
  }
  return now - last_start;
}

int Replay::cycles(const LoopOrder& order) const { return play(order, nullptr); }

int Replay::live_registers(const LoopOrder& order) const {
  std::vector<std::pair<int, NodeSet>> steps;
  play(order, [&](int node, const NodeSet& running) { steps.emplace_back(node, running); });
  int most = 0;
  std::vector<bool> is_read_later(fragments_.size());
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const auto& [node, running] = *step;
    int live = 0;  // after the step: a result can take the registers of what its statement reads last
    for (std::size_t at = 0; at < fragments_.size(); ++at) {
      const Fragment& fragment = fragments_[at];
      if (is_read_later[at] || (fragment.readers & running).any()) live += fragment.registers;
      is_read_later[at] = !fragment.overwriters[node] && (is_read_later[at] || fragment.readers[node]);
    }
    most = std::max(most, live);
  }
  return most;
}

bool Replay::overlaps(const LoopOrder& order) const {
  bool found = false;
  play(order, [&](int node, const NodeSet& running) {
    found |= running.any() && !graph_[node].is_gemm && !graph_[node].only_feeds && cycles_[node] > 0;
  });
  return found;
}

int Replay::work_in(const NodeSet& nodes) const {
  int work = 0;
  for (int node = 0; node < count_of(graph_); ++node) work += nodes[node] ? cycles_[node] : 0;
  return work;
}

}  // namespace tilejit::passes
