#include "base/overloaded.hpp"
#include "compiler/analysis/rough_costs.hpp"
#include "compiler/analysis/solo_work.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/simplify.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/async_copy.hpp"
#include "compiler/lower/channels.hpp"
#include "compiler/lower/cluster.hpp"
#include "compiler/lower/operations.hpp"
#include "compiler/lower/scalar.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;
using Wait = thread::WaitGroup;

bool leaves_wgmma_running(const Block& block) {
  bool is_running = false;
  for_each_operation(block, [&](const Stmt& stmt) {
    if (as_wgmma(stmt)) is_running = true;
    if (const auto* wait = stmt.as<GemmWait>(); wait && wait->pending == 0) is_running = false;
  });
  return is_running;
}

/// Lowers block-level statements.
class RoleLowering {
 public:
  RoleLowering(Context& context, const Block& body)
      : context_(context),
        channels_(context, body),
        scalar_(context, boolean(true)),
        stores_by_tma_(any_stmt(body, [](const Stmt& stmt) { return stmt.as<BulkStore>() != nullptr; })) {}

  void lower(const Block& block) {
    for (const Stmt& stmt : block) {
      context_.set_location(stmt.where());
      const Ordering order = stmt.as<For>() || stmt.as<If>() ? Ordering{} : hand_overs_in({stmt});
      if (order.releases) meet_before_release();
      if (stmt.as<ChannelAcquire>()) prepare_gathers({&stmt + 1, block.data() + block.size()});
      std::visit(
          [&]<class Node>(const Node& node) {
            if constexpr (OneOf<Node, Let, Store, Atomic, Print>) {
              context_.when(runs_in_one_thread(stmt) ? is_zero(context_.thread()) : boolean(true),
                            [&] { scalar_.lower(stmt); });
            } else {
              lower_node(node);
            }
          },
          stmt.node());
      if (order.acquires) meet_after_acquire();
    }
  }

  void finish() { channels_.drain(); }

 private:
  thread::Block lowered(const Block& block) {
    return context_.capture([&] { lower(block); });
  }

  /// For those that follow an acquire at once, and whose indices come from tensors.
  void prepare_gathers(std::span<const Stmt> rest) {
    for (const Stmt& stmt : rest) {
      const auto* async = stmt.as<AsyncCopy>();
      if (!async && !stmt.as<BulkLoad>()) return;
      const auto is_tensor = [](const Buffer& buffer) { return buffer->space == Space::global; };
      if (async && async->is_gather() && async->channel && std::ranges::all_of(effects_of(stmt).reads, is_tensor))
        prepared_.try_emplace(async, context_, *async);
    }
  }

  // One thread runs the atomic, and the barriers extend its order to the others.
  void meet_before_release() {
    if (stores_by_tma_) context_.emit(Wait{Wait::Kind::bulk, 0});
    context_.barrier();
  }

  void meet_after_acquire() {
    context_.barrier();
    if (stores_by_tma_) context_.emit(thread::Signal::global_proxy_fence);
  }

  /// Whether counting slots and finding their addresses would be much of an iteration's work, which the registers that
  /// it writes stand for.
  bool gains_from_laps(const For& loop, int slots) const {
    constexpr int most_registers = 64, most_in_lap = 400;
    const auto is_long = [](const Stmt& stmt) { return as_wgmma(stmt) || stmt.as<BulkStore>(); };
    if (loop.goes_on || loop.var->dtype != DType::i32 || any_stmt(loop.body, is_long)) return false;
    int registers = 0;
    for (const Buffer& buffer : effects_of(loop.body).writes)
      registers += passes::registers_for(buffer, context_.schedule());
    return registers > 0 && registers <= most_registers && registers * slots <= most_in_lap;
  }

  /// Unrolls each whole lap of the rings, in which every iteration has a constant slot. The others run one by one.
  void lower_in_laps(const For& loop, const std::vector<Channel>& rings) {
    const int slots = rings.front()->slots;
    const Expr stop = context_.bind("stop", loop.stop);
    const Buffer counter = context_.declare("next", DType::i32, 1);
    const Expr next = load(counter, {integer(0)});
    const auto set_next = [&](const Expr& value) { context_.emit(thread::Assign{{counter, integer(0)}, value}); };
    const auto iterate = [&](const Expr& slot) {
      context_.emit(thread::Let{loop.var, next});
      channels_.restate(rings, slot);
      lower(loop.body);
      set_next(next + 1);
    };
    const Expr slot = channels_.next_slot(rings.front());
    const Expr is_whole = both(is_zero(slot), less_equal(constant(DType::u32, slots), cast(DType::u32, stop - next)));
    const auto lower_turn = [&] {
      context_.emit(thread::If{is_whole, context_.capture([&] { context_.repeat("place", slots, iterate); }),
                               context_.capture([&] { iterate(slot); })});
    };
    set_next(simplify(loop.start));
    context_.when(less(next, stop), [&] {
      context_.emit(thread::For{make_var("turn", DType::i32), integer(0), integer(std::numeric_limits<int>::max()),
                                thread::Unroll::never, context_.capture(lower_turn), true, less(next, stop)});
    });
  }

  void lower_node(const For& loop) {
    const std::vector<Channel> rings = channels_.rings_in_step(loop);
    if (!rings.empty() && gains_from_laps(loop, rings.front()->slots)) return lower_in_laps(loop, rings);
    // Unrolling a loop of tile operations costs compile time and registers, and hides no latency.
    const bool is_heavy = any_stmt(loop.body, [](const Stmt& stmt) {
      return stmt.as<TensorGemm>() || stmt.as<BulkLoad>() || (stmt.as<AsyncCopy>() && stmt.as<AsyncCopy>()->channel);
    });
    const Expr start = simplify(loop.start), stop = simplify(loop.stop);
    // No test of such bounds follows the loop's last wait, so ptxas must see no path around it; see `place_awaits`.
    const bool is_never_empty = leaves_wgmma_running(loop.body) && !(as_integer(start) && as_integer(stop)) &&
                                is_true(simplify(less(loop.start, loop.stop)));
    context_.emit(thread::For{loop.var, start, stop, is_heavy ? thread::Unroll::never : thread::Unroll::automatic,
                              lowered(loop.body), is_never_empty, scalar_.goes_on(loop)});
  }

  void lower_node(const If& branch) {
    context_.emit(thread::If{simplify(branch.condition), lowered(branch.then_body), lowered(branch.else_body)});
  }

  void lower_node(const TensorGemm& product) {
    const Gemm& gemm = product.gemm;
    context_.comment(fmt::format("{}{} += {} @ {}", product.warps.transposed ? "the transpose of " : "",
                                 gemm.c.buffer->name, gemm.a.buffer->name, gemm.b.buffer->name));
    product.wgmma_width > 0 ? lower_wgmma(context_, product) : lower_mma(context_, product);
  }

  void lower_node(const AsyncCopyWait& wait) {
    if (wait.pending < 0) context_.emit(thread::Signal::async_copy_commit);
    context_.emit(Wait{Wait::Kind::async_copy, std::max(wait.pending, 0)});
  }

  void lower_node(const Barrier& barrier) {
    if (barrier.proxy_fence) context_.emit(thread::Signal::proxy_fence);
    if (barrier.roles_threads == 0) return context_.barrier();
    context_.emit(thread::Barrier{.id = 0, .threads = barrier.roles_threads, .waits_apart = true});
  }

  void lower_node(const Parallel& loop) { lower_parallel(context_, loop); }
  void lower_node(const FragmentReduce& reduce) { lower_reduce(context_, reduce); }
  void lower_node(const SplitSum& sum) { lower_split_sum(context_, sum); }
  void lower_node(const GemmWait& wait) { lower_gemm_wait(context_, wait); }
  void lower_node(const AsyncCopy& async) {
    auto gather = prepared_.extract(&async);
    gather ? gather.mapped().issue() : lower_async_copy(context_, async);
  }
  void lower_node(const AsyncCopyCommit&) { context_.emit(thread::Signal::async_copy_commit); }
  void lower_node(const MatrixStore& store) { lower_matrix_store(context_, store); }
  void lower_node(const BulkStore& store) { lower_bulk_store(context_, store); }
  void lower_node(const BulkLoad& load) { lower_bulk_load(context_, load); }
  void lower_node(const ChannelOperation auto& operation) { channels_.lower(operation); }
  void lower_node(const ChannelSkip& skip) { channels_.lower(skip); }
  void lower_node(const ClusterReduce& reduce) { lower_cluster_reduce(context_, reduce); }
  static void lower_node(const Claim&) {}
  template <class Node>
    requires TileOperation<Node> || OneOf<Node, Copy, Role>
  static void lower_node(const Node& /*node*/) {
    internal_error("a pass left a tile operation undecided");
  }

  Context& context_;
  ChannelCursors channels_;
  ScalarLowering scalar_;
  bool stores_by_tma_;
  std::map<const AsyncCopy*, GatherLowering> prepared_;
};

}  // namespace

void lower_role(Context& context, const Block& body, bool awaits_cluster) {
  for (const Buffer& buffer : effects_of(body).touched) {
    const auto sums = [&](const Stmt& stmt) { return as_wgmma(stmt) && as_wgmma(stmt)->gemm.c.buffer == buffer; };
    const auto clears_at_run_time = [&](const Stmt& stmt) {
      return sums(stmt) && as_wgmma(stmt)->gemm.clear->op != Op::constant;
    };
    if (buffer->space == Space::local) context.declare_registers(buffer);
    if (buffer->space == Space::fragment)
      context.declare_registers(buffer, any_stmt(body, sums), any_stmt(body, clears_at_run_time));
  }
  for (const ClusterReduce& reduce : cluster_reductions(body))
    context.emit(thread::Assign{{context.registers(reduce.round), integer(0)}, integer(0)});
  if (any_stmt(body, [](const Stmt& stmt) { return as_wgmma(stmt) != nullptr; }))
    context.uniform_warp();  // once, not in each iteration
  RoleLowering lowering(context, body);
  const auto lower_body = [&](const Block& own) {
    // The block's first loads needn't wait for the others to start.
    const auto meeting =
        awaits_cluster ? std::ranges::find_if(own, [](const Stmt& stmt) { return !cluster_reductions({stmt}).empty(); })
                       : own.end();
    lowering.lower({own.begin(), meeting});
    if (awaits_cluster) context.emit(thread::Signal::cluster_wait);
    lowering.lower({meeting, own.end()});
  };
  if (!context.waits_apart()) {
    lower_body(body);
  } else {
    // Each side gets all of its code: ptxas serializes wgmmas that are issued in one branch and awaited in another.
    const Expr is_first = less(context.uniform_warp(), integer(layout::warpgroup_size / layout::warp_size));
    context.emit(thread::If{is_first, context.capture([&] { lower_body(body); }),
                            context.capture([&] { lower_body(passes::without_solo_work(body, context.schedule())); })});
  }
  lowering.finish();
  if (any_stmt(body, [](const Stmt& stmt) { return stmt.as<BulkStore>() && stmt.as<BulkStore>()->lingers; })) {
    context.emit(Wait{Wait::Kind::bulk_read, 0});
  }
}

}  // namespace tilejit::lower
