#include "compiler/schedule/expand_stages.hpp"

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

Block joined(std::initializer_list<Block> parts) {
  Block all;
  for (const Block& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

class StageExpander {
 public:
  StageExpander(const Stmt& loop, const GuardedBody& body, const DependenceGraph& graph, const LoopOrder& order)
      : loop_(*loop.as<For>()), where_(loop.where()), body_(body), order_(order) {
    for (const Block& guard : body.guards) guard_lets_.insert(guard_lets_.end(), guard.begin(), guard.end() - 1);
    std::vector<Var> scalars = vars_bound_in(guard_lets_);
    if (!body.guards.empty()) scalars.push_back(loop_.var);
    for (int node = 0; node < count_of(graph); ++node) {
      nodes_.push_back(graph[node].stmt);
      const auto* release = nodes_.back().as<ChannelRelease>();
      if (release && order.late[node]) nodes_.back() = {ChannelRelease{release->channel, true}, nodes_.back().where()};
      if (!order.late[node]) std::ranges::copy(graph[node].binds, std::back_inserter(scalars));
    }
    for (const Var& scalar : scalars) save_if_needed(scalar);
  }

  Block unguarded() const {
    const Expr runs = less(loop_.start, loop_.stop);
    const Block prologue = substitute(joined({stage(false), saves_}), loop_.var, loop_.start);
    const Block epilogue = substitute(joined({restores_, stage(true)}), loop_.var, loop_.stop - 1);
    return {{If{runs, prologue, {}}, where_},
            {For{loop_.var, after(loop_.start), loop_.stop, loop_.stages, steady()}, where_},
            {If{runs, epilogue, {}}, where_}};
  }

  /// The prologue is the first iteration that passes the guards.
  Block guarded() const {
    const Buffer found = make_buffer("first", DType::i32, Space::local, {}, where_);
    const Var so_far = make_var("so_far"), first = make_var("first");
    const Block note = body_.around({{Store{found, {}, ref(loop_.var)}, where_}});
    const Block probe{{Let{so_far, load(found, {})}, where_}, {If{equal(ref(so_far), loop_.stop), note, {}}, where_}};

    const Expr runs = less(ref(first), loop_.stop);
    const Block prologue = joined({{{Let{loop_.var, ref(first)}, where_}}, guard_lets_, stage(false), saves_});
    const Interval range = loop_.var->range;
    const Var later = make_var(loop_.var->name, DType::i32, {std::min(range.min + 1, range.max), range.max});
    const Block repeated = substitute(body_.around(steady()), loop_.var, ref(later));
    return {{Store{found, {}, loop_.stop}, where_},
            {For{loop_.var, loop_.start, loop_.stop, 0, probe}, where_},
            {Let{first, load(found, {})}, where_},
            {If{runs, prologue, {}}, where_},
            {For{later, after(ref(first)), loop_.stop, loop_.stages, repeated}, where_},
            {If{runs, joined({restores_, stage(true)}), {}}, where_}};
  }

 private:
  /// An empty loop may start anywhere.
  static Expr after(const Expr& index) { return minimum(index, integer(Interval{}.max - 1)) + 1; }

  /// Late nodes read a copy of what their own iteration computed.
  void save_if_needed(const Var& scalar) {
    if (!uses(stage(true), scalar)) return;
    const Buffer saved = make_buffer("last_" + scalar->name, scalar->dtype, Space::local, {}, where_);
    const Var restored = std::make_shared<const VarNode>(*scalar);
    saves_.emplace_back(Store{saved, {}, ref(scalar)}, where_);
    restores_.emplace_back(Let{restored, load(saved, {})}, where_);
    for (int node = 0; node < count_of(nodes_); ++node) {
      if (order_.late[node]) nodes_[node] = substitute({nodes_[node]}, scalar, ref(restored)).front();
    }
  }

  Block stage(bool late) const {
    Block block;
    for (const int node : order_.nodes) {
      if (order_.late[node] == late) block.push_back(nodes_[node]);
    }
    return block;
  }

  Block steady() const {
    Block block;
    for (const int node : order_.nodes) {
      const Stmt& stmt = nodes_[node];
      block.push_back(order_.late[node] ? substitute({stmt}, loop_.var, ref(loop_.var) - 1).front() : stmt);
    }
    return joined({restores_, block, saves_});
  }

  const For& loop_;
  Location where_;
  const GuardedBody& body_;
  const LoopOrder& order_;
  Block nodes_;
  Block guard_lets_;
  Block saves_, restores_;
};

}  // namespace

GuardedBody GuardedBody::of(const Block& body) {
  const BufferSet written = effects_of(body).writes;
  const auto is_settled = [&](const Stmt& stmt) {
    return (stmt.as<Let>() || is_expectation(stmt)) &&
           std::ranges::none_of(effects_of(stmt).reads, [&](const Buffer& buffer) { return written.contains(buffer); });
  };
  GuardedBody guarded{.work = body};
  // What another block hands over may change between two reads.
  while (!guarded.work.empty() && !hand_overs_in(body)) {
    const Stmt last = guarded.work.back();
    const auto* branch = last.as<If>();
    if (!branch || !branch->else_body.empty() || !std::all_of(guarded.work.begin(), guarded.work.end() - 1, is_settled))
      break;
    guarded.work.back() = {If{branch->condition, {}, {}}, last.where()};
    guarded.guards.push_back(std::move(guarded.work));
    guarded.work = branch->then_body;
  }
  return guarded;
}

Block GuardedBody::around(Block other_work) const {
  for (auto guard = guards.rbegin(); guard != guards.rend(); ++guard) {
    const Stmt branch(If{guard->back().as<If>()->condition, std::move(other_work), {}}, guard->back().where());
    other_work = *guard;
    other_work.back() = branch;
  }
  return other_work;
}

Block expand_stages(const Stmt& loop, const GuardedBody& body, const DependenceGraph& graph, const LoopOrder& order) {
  if (order.late.any()) {
    const StageExpander expander(loop, body, graph, order);
    return body.guards.empty() ? expander.unguarded() : expander.guarded();
  }
  return {map_blocks(loop, [&](const Block& /*written*/) { return body.around(in_order(graph, order)); })};
}

Block in_order(const DependenceGraph& graph, const LoopOrder& order) {
  Block block;
  for (const int node : order.nodes) block.push_back(graph[node].stmt);
  return block;
}

}  // namespace tilejit::passes
