#include "compiler/schedule/list_scheduler.hpp"

#include <numeric>

#include "base/math.hpp"

namespace tilejit::passes {
namespace {

constexpr int most_gemm_orders = 720;

class ListScheduler {
 public:
  ListScheduler(const DependenceGraph& graph, const NodeSet& late)
      : graph_(graph), needs_(graph.size()), by_age_(graph.size()) {
    std::iota(by_age_.begin(), by_age_.end(), 0);
    std::ranges::stable_partition(by_age_, [&](int node) { return late[node]; });
    for (const int node : by_age_) {
      for (const int other : by_age_) {
        if (other == node) break;
        if (late[other] == late[node] ? graph[node].follows[other] : graph[other].holds_back[node])
          needs_[node] |= NodeSet(needs_[other]).set(other);
      }
      if (graph[node].is_gemm) gemms_.set(node);
    }
    if (gemms_.count() <= most_permuted_gemms) return;
    NodeSet earlier[2];
    for (const int node : by_age_) {
      if (!gemms_[node]) continue;
      needs_[node] |= earlier[late[node] ? 1 : 0];
      earlier[late[node] ? 1 : 0].set(node);
    }
  }

  void run(const std::function<void(std::vector<int>)>& visit) {
    std::vector<int> gemm_order;
    int orders = 0;
    const std::function<void(const NodeSet&)> extend = [&](const NodeSet& left) {
      if (left.none()) {
        ++orders;
        return visit(schedule(gemm_order));
      }
      for (const int gemm : by_age_) {
        if (!left[gemm] || (needs_[gemm] & left).any() || orders == most_gemm_orders) continue;
        gemm_order.push_back(gemm);
        extend(NodeSet(left).reset(gemm));
        gemm_order.pop_back();
      }
    };
    extend(gemms_);
  }

  void move_nodes(std::vector<int> order, const std::function<bool(const std::vector<int>&)>& is_better) const {
    for (const int node : by_age_) {
      if (gemms_[node] || graph_[node].only_feeds || graph_[node].stmt.as<ir::ChannelRelease>()) continue;
      std::vector<int> others = order;
      std::erase(others, node);
      const auto first = std::find_if(others.rbegin(), others.rend(), [&](int other) { return needs_[node][other]; });
      const auto last = std::ranges::find_if(others, [&](int other) { return needs_[other][node]; });
      for (auto place = first.base() - others.begin(); place <= last - others.begin(); ++place) {
        std::vector<int> moved = others;
        moved.insert(moved.begin() + place, node);
        if (is_better(moved)) order = std::move(moved);
      }
    }
  }

 private:
  std::vector<int> schedule(const std::vector<int>& gemm_order) const {
    // The nodes by preference. A release costs nothing, and a scalar may be a load that takes long.
    std::vector<int> ranked;
    NodeSet is_ranked;
    const auto rank = [&](const auto& test) {
      for (const int node : by_age_) {
        if (is_ranked[node] || !test(node)) continue;
        is_ranked.set(node);
        ranked.push_back(node);
      }
    };
    rank([&](int node) { return graph_[node].stmt.as<ir::ChannelRelease>() || graph_[node].stmt.as<ir::Let>(); });
    for (const int gemm : gemm_order) rank([&](int node) { return node == gemm || needs_[gemm][node]; });
    rank([](int /*node*/) { return true; });

    std::vector<int> order;
    NodeSet left = is_ranked, running;
    auto oldest = gemm_order.begin(), next = gemm_order.begin();
    while (left.any()) {
      const auto ready = std::ranges::find_if(ranked, [&](int node) {
        return left[node] && (!gemms_[node] || node == *next) && (needs_[node] & left).none() &&
               (graph_[node].awaits & running).none();
      });
      if (ready == ranked.end()) {
        running.reset(*oldest++);
        continue;
      }
      order.push_back(*ready);
      left.reset(*ready);
      if (gemms_[*ready]) running.set(*next++);
    }
    sink_feeders(order);
    return order;
  }

  /// Waiting for a slot any sooner than it is needed would only stall.
  void sink_feeders(std::vector<int>& order) const {
    for (auto at = order.end(); at != order.begin();) {
      const int node = *--at;
      if (!graph_[node].only_feeds || graph_[node].stmt.as<ir::Let>()) continue;
      const auto user = std::find_if(at + 1, order.end(), [&](int other) { return needs_[other][node]; });
      if (user != order.end()) std::rotate(at, at + 1, user);
    }
  }

  const DependenceGraph& graph_;
  std::vector<NodeSet> needs_;  ///< All that must come before each node in the steady loop.
  std::vector<int> by_age_;     ///< The late nodes, and then the others: an order that always works.
  NodeSet gemms_;
};

}  // namespace

void for_each_list_schedule(const DependenceGraph& graph, const NodeSet& late,
                            const std::function<void(std::vector<int> nodes)>& visit) {
  ListScheduler(graph, late).run(visit);
}

void try_moving_each_node(const DependenceGraph& graph, const NodeSet& late, std::vector<int> nodes,
                          const std::function<bool(const std::vector<int>& nodes)>& is_better) {
  ListScheduler(graph, late).move_nodes(std::move(nodes), is_better);
}

}  // namespace tilejit::passes
