#include "base/math.hpp"
#include "base/overloaded.hpp"
#include "compiler/analysis/gemm_choice.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/analysis/solo_work.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/layout/reduction.hpp"
#include "inspect/explain/findings.hpp"
#include "inspect/explain/wording.hpp"

namespace tilejit::explain {
namespace {

using namespace ir;
using Kind = Finding::Kind;

class OperationReader {
 public:
  OperationReader(const passes::Schedule& role, Findings& findings) : role_(role), findings_(findings) {}

  void read(const Block& block) {
    for_each_stmt(block, [&](const Stmt& stmt) {
      where_ = stmt.where();
      is_solo_ = passes::is_solo(stmt, role_);
      if (is_solo_) say(Kind::operation, "the first warpgroup does this alone");
      std::visit([&](const auto& node) { describe(node); }, stmt.node());
    });
  }

 private:
  template <class... Args>
  void say(Kind kind, fmt::format_string<Args...> text, Args&&... args) {
    findings_.add(where_, kind, fmt::format(text, std::forward<Args>(args)...));
  }

  void note_lack(Feature feature, std::string_view instruction) {
    if (role_.target.has(feature)) return;
    findings_.add(where_, Kind::refusal, fmt::format("{} has no {}", role_.target.name, instruction),
                  "compile for sm_90a, which an H100 or H200 runs");
  }

  void describe(const Parallel& loop) {
    const layout::FragmentLayout& steps = loop.layout.value();
    const int threads = is_solo_ ? layout::warpgroup_size : layout::slot_count(steps.threads);
    const int replicas = layout::replica_count(steps) * threads / layout::slot_count(steps.threads);
    say(Kind::operation, "{}: {} as {} for each of {} threads{}", loop.label.empty() ? "loop" : loop.label,
        shape_text(loop.extents), counted(layout::slot_count(steps.registers), "step"), threads,
        replicas > 1 ? fmt::format("; {} threads repeat each iteration", replicas) : "");
  }

  void describe(const TensorGemm& product) {
    const Gemm& gemm = product.gemm;
    const auto [m, n, k] = passes::shape_of(gemm);
    const auto [rows, columns, replicas, transposed] = product.warps;
    say(Kind::operation, "{}{} {} {} @ {}: {}x{}x{} on tensor cores; {}x{} warps take {}x{} each{}",
        transposed ? "the transpose of " : "", gemm.c.buffer->name,
        is_true(gemm.clear) ? "=" : "+=", gemm.a.buffer->name, gemm.b.buffer->name, m, n, k, rows, columns, m / rows,
        n / columns,
        replicas > 1 && !is_solo_
            ? fmt::format(", and the work is done {} times over, since it is too small to split further", replicas)
            : "");
    note_lack(Feature::wgmma, "wgmma");
  }

  void describe(const FragmentReduce& reduce) {
    const layout::Exchange exchange = layout::exchange_for(role_.fragment_layouts.at(reduce.source), reduce.dim);
    std::string way = "within each thread";
    if (reduce.within_thread) {
      way += "; the lanes' parts are joined once, after the loop";
    } else if (!exchange.shuffle_masks.empty()) {
      way += fmt::format(", then by {} for each result", counted(count_of(exchange.shuffle_masks), "shuffle"));
    }
    if (reduce.scratch) way += fmt::format(", then {} parts meet in {}", exchange.parts, reduce.scratch->name);
    say(Kind::operation, "reduce {} along dimension {}: {}", reduce.source->name, reduce.dim, way);
  }

  void describe(const ClusterReduce& reduce) {
    say(Kind::operation, "reduce {} across the cluster's {} blocks, by st.async into {}", reduce.values->name,
        role_.kernel.cluster, reduce.inbox->name);
  }

  void describe(const SplitSum& sum) {
    if (sum.join) say(Kind::operation, "join the lanes' parts of {} by shuffles", sum.total->name);
  }

  void describe(const AsyncCopy& async) {
    if (const Channel& channel = async.channel) {
      return say(Kind::operation, "{} {}: by {}'s {} threads, into {} of {}", async.is_gather() ? "gather" : "copy",
                 passes::describe(async.copy), channel->written_by_role ? "this role" : "the producer",
                 role_.kernel.threads, ring_text(*channel), counted(channel->slots, "slot"));
    }
    const int slots = role_.shared_layouts.at(async.copy.target.buffer).slots;
    say(Kind::operation, "{} {}: asynchronously{}", async.is_gather() ? "gather" : "copy", passes::describe(async.copy),
        async.is_prefetched ? fmt::format(", {} ahead", counted(slots - 1, "iteration")) : "");
    if (!async.is_gather()) note_lack(Feature::tma, "TMA");
  }

  void describe(const MatrixStore& store) {
    say(Kind::operation, "copy {}: as whole 8x8 matrices", passes::describe(store.copy));
  }

  void describe(const BulkStore& store) {
    if (store.by_threads) {
      return say(Kind::operation, "copy {}: where TMA can't, the threads store whole rows from {}",
                 passes::describe(store.copy), store.scratch->name);
    }
    const std::string_view panels =
        store.in_strips ? "the warps send strips of rows together" : "each warp sends its own panels";
    say(Kind::operation, "{} {}: {}{}", store.copy.adds ? "add" : "copy", passes::describe(store.copy),
        store.scratch ? fmt::format("{}, through {}", panels, store.scratch->name) : "one thread sends the tile",
        store.lingers ? ", and they drain while the block moves on" : "");
  }

  void describe(const For& loop) {
    if (loop.goes_on) say(Kind::operation, "loop: it tests after each iteration whether it has been left");
  }

  void describe(const If& branch) {
    const bool is_fallback = branch.then_body.size() == 1 && branch.then_body[0].as<BulkStore>() &&
                             !branch.else_body.empty() && branch.else_body.back().as<Parallel>() &&
                             key_of(branch.else_body.back().where()) == key_of(branch.then_body[0].where());
    if (is_fallback)
      say(Kind::operation, "the GPU takes plain stores for a tile that TMA can't cut at the tensor's edge");
  }

  void describe(const BulkLoad& load) {
    const ChannelNode& channel = *load.channel;
    if (channel.kind == ChannelKind::event) {
      say(Kind::operation, "copy {}: by this role's first thread; the wait for {} waits for it",
          passes::describe(load.copy), channel.name);
    } else {
      say(Kind::operation, "copy {}: by {}, into {} of {}", passes::describe(load.copy),
          channel.written_by_role ? "this role's first thread" : "the producer", ring_text(channel),
          counted(channel.slots, "slot"));
    }
  }

  static std::string ring_text(const ChannelNode& channel) {
    return (channel.written_by_role ? "the channel " : "the ring ") + channel.name;
  }

  void say_waits(const ChannelNode& channel, std::string_view state) {
    say(Kind::barrier, "waits on {} for the next {} slot of {}", channel.barriers ? "an mbarrier" : "a named barrier",
        state, ring_text(channel));
  }

  void describe(const ChannelAcquire& acquire) {
    if (acquire.channel->written_by_role && acquire.slot) say_waits(*acquire.channel, "free");
  }

  void describe(const ChannelCommit& commit) {
    const ChannelNode& channel = *commit.channel;
    if (!channel.written_by_role) return;
    if (!channel.filled_by_threads)
      return say(Kind::barrier, "commits {}: its {} signal the readers", channel.name,
                 channel.gathered ? "loads" : "TMA loads");
    say(Kind::barrier, "{} {}, by {}", channel.kind == ChannelKind::event ? "sets" : "commits", channel.name,
        arrival_text(channel));
  }

  void describe(const ChannelWait& wait) {
    const ChannelNode& channel = *wait.channel;
    switch (channel.kind) {
      case ChannelKind::ring: return say_waits(channel, "full");
      case ChannelKind::event:
        return say(Kind::barrier, "waits for {}, {}", channel.name,
                   channel.barriers ? "on an mbarrier" : "at a named barrier");
      case ChannelKind::turn:
        return say(Kind::barrier, "{} take turns here, at named barriers", role_.team ? "teams" : "warpgroups");
    }
  }

  void describe(const ChannelRelease& release) {
    const ChannelNode& channel = *release.channel;
    if (channel.written_by_role) say(Kind::barrier, "releases {}, by {}", channel.name, arrival_text(channel));
  }

  static std::string_view arrival_text(const ChannelNode& channel) {
    return channel.barriers ? "mbarrier.arrive" : "bar.arrive";
  }

  void describe(const Barrier& barrier) {
    if (barrier.roles_threads > 0)
      say(Kind::barrier, "the roles that share events, or tiles outside channels, meet after each tile of the grid");
  }

  void describe(const GemmWait& wait) {
    say(Kind::barrier, "waits until {} in flight",
        wait.pending == 0 ? "no wgmma is" : fmt::format("at most {} of wgmmas is", counted(wait.pending, "group")));
  }

  void describe(const AsyncCopyWait& wait) {
    say(Kind::barrier, "waits for {}",
        wait.pending <= 0 ? "every cp.async"
                          : fmt::format("all but the last {} of cp.async", counted(wait.pending, "group")));
  }

  static void describe(const TileOperation auto&) {}
  static void describe(const OneOf<Let, Store, Atomic, Print, Copy, Role, AsyncCopyCommit, Claim, ChannelSkip> auto&) {}

  const passes::Schedule& role_;
  Findings& findings_;
  Location where_;
  bool is_solo_ = false;
};

}  // namespace

void add_operations(const passes::Schedule& role, Findings& findings) {
  OperationReader reader(role, findings);
  reader.read(role.kernel.body);
  for (const auto* remarks : {&role.remarks, &role.asides}) {
    for (const thread::Remark& remark : *remarks) {
      const Kind kind = remark.kind == thread::Remark::Kind::staging ? Kind::staging : Kind::refusal;
      findings.add(remark.where, kind, remark.text, remark.remedy);
    }
  }
}

}  // namespace tilejit::explain
