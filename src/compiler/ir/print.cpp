#include "compiler/ir/print.hpp"

#include <array>

#include "compiler/ir/print_expr.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::ir {
namespace {

constexpr std::array space_names{"global", "shared", "fragment", "local"};
constexpr std::array order_names{"", " linear", " grouped"};

template <class Enum>
std::size_t number_of(Enum value) {
  return static_cast<std::size_t>(value);
}

class Printer : public ExprPrinter {
 public:
  void print(const Block& block) {
    for (const Stmt& stmt : block) {
      start_line();
      std::visit([&](const auto& node) { print(node); }, stmt.node());
      put("\n");
    }
  }

  void print(const Program& program) {
    put("function ", quote(program.name), "\n");
    for (const Var& extent : program.dynamics) put("dynamic ", extent, "\n");
    if (program.sm_count) put("device ", program.sm_count, "\n");
    for (const Parameter& parameter : program.parameters) print(parameter);
    for (const Buffer& workspace : program.workspaces) declare("workspace", workspace, "\n");
    for (const Buffer& memory : program.addressed)
      declare("memory", memory, fmt::format(" aligned {}\n", memory->fixed_alignment));
    for (const Kernel& kernel : program.kernels) print(kernel);
    for (const auto& function : functions) put("device ", function, " = ", quote(function->source), "\n");
  }

 private:
  void start_line() { text.append(2 * depth_, ' '); }

  void declare(std::string_view kind, const Buffer& buffer, std::string_view end) {
    put(kind, " ", buffer, ": ");
    put_type(buffer);
    put(end);
  }

  void nest(const Block& block) {
    put(" {\n");
    ++depth_;
    print(block);
    --depth_;
    start_line();
    put("}");
  }

  void print(const Parameter& parameter) {
    if (parameter.scalar) return put("scalar ", parameter.scalar, ": ", name_of(parameter.scalar->dtype), "\n");
    declare("tensor", parameter.tensor, flag(parameter.contiguous, " contiguous"));
    if (parameter.packed) put(" holds "), put_type(parameter.packed);
    if (parameter.exclusive) put(" exclusive");
    if (parameter.constant) put(" constant");
    if (parameter.alignment != 0) put(" aligned ", parameter.alignment);
    put("\n");
  }

  void print(const Kernel& kernel) {
    const std::size_t first_tile = tiles.size();
    put(kernel.persistent ? "persistent " : "kernel ", kernel.block_indices, " in ", kernel.grid, " threads ",
        kernel.threads, order_names.at(number_of(kernel.order)), flag(kernel.early_start, " early_start"),
        flag(kernel.cooperative, " cooperative"));
    if (kernel.cluster > 1) put(" cluster ", kernel.cluster);
    if (kernel.teams > 1) put(" teams ", kernel.teams);
    nest(kernel.body);
    put("\n");
    for (const Annotation& annotation : kernel.annotations) {
      if (const auto* digits = std::get_if<layout::FragmentLayout>(&annotation.layout)) {
        put("  layout ", annotation.tile, ": ", layout::to_string(*digits), "\n");
      } else if (const auto* places = std::get_if<layout::SharedLayout>(&annotation.layout)) {
        put("  layout ", annotation.tile, ": ", layout::to_string(layout::as_strided(*places)), "\n");
      } else {
        put("  swizzle ", annotation.tile, ": ", std::get<int>(annotation.layout), "\n");
      }
    }
    for (std::size_t tile = first_tile; tile < tiles.size(); ++tile) {
      put("  ");
      declare(space_names.at(number_of(tiles[tile]->space)), tiles[tile], "\n");
    }
  }

  void print(const Let& let) { put("let ", let.var, " = ", let.value); }
  void print(const Store& store) { put(store.buffer, "[", store.indices, "] = ", store.value); }

  void print(const Print& line) {
    line.expected ? put("expect ", line.expected, ", ") : put("print ");
    put(quote(line.label), flag(!line.values.empty(), ", "), line.values);
  }

  void print(const Atomic& atomic) {
    if (atomic.previous) put("let ", atomic.previous, " = ");
    atomic.waits ? put(atomic.expected ? "wait_and_exchange" : "wait_at_least") : put("atomic_", name_of(atomic.op));
    put(" ", atomic.buffer, "[", atomic.indices, "], ", atomic.value, flag(atomic.order.acquires, " acquire"),
        flag(atomic.order.releases, " release"));
    if (atomic.expected) put(" if it is ", atomic.expected);
  }

  void print(const For& loop) {
    put("for ", loop.var, " in ", loop.start, " .. ", loop.stop);
    if (loop.stages > 1) put(" stages ", loop.stages);
    if (loop.goes_on) put(" while ", loop.goes_on);
    nest(loop.body);
  }

  void print(const If& branch) {
    put("if ", branch.condition);
    nest(branch.then_body);
    if (branch.else_body.empty()) return;
    put(" else");
    nest(branch.else_body);
  }

  void print(const Parallel& loop) {
    put("parallel ", loop.vars, " in ", loop.extents);
    if (!loop.label.empty()) put(" ", quote(loop.label));
    put(flag(loop.shuffles, " by shuffles"));
    if (loop.layout) put(" (", layout::to_string(*loop.layout), ")");
    nest(loop.body);
  }

  void print(const Copy& copy) {
    put(copy.adds ? "add " : "copy ", copy.source, " -> ", copy.target);
    if (copy.pad->op != Op::constant || copy.pad->bits != 0) put(" pad ", copy.pad);
    put(flag(!copy.allow_tma, " no_tma"));
    if (copy.read_once) put(" read_once ", copy.read_once);
  }

  void print(const TileOperation auto& operation) { operation.print(*this); }

  void print(const Role& role) {
    put("role ", quote(role.name), " threads ", role.threads);
    nest(role.body);
  }

  /// "wait 0 "keys"" for a channel of the user's, and "ring_wait K" for a producer's.
  void put_operation(std::string_view verb, const Channel& channel, const Var& slot = nullptr) {
    if (slot) put("let ", slot, " = ");
    if (!channel->written_by_role) return put("ring_", verb, " ", channel->name);
    put(verb, " ", channel->number, " ", quote(channel->name));
  }

  void print(const ChannelAcquire& acquire) {
    const ChannelNode& channel = *acquire.channel;
    put_operation("acquire", acquire.channel, acquire.slot);
    if (channel.written_by_role) put(" slots ", channel.slots, " of [", channel.tiles, "]");
    if (acquire.bytes > 0) put(" expects ", acquire.bytes);
  }

  void print(const ChannelCommit& commit) {
    if (commit.channel->kind == ChannelKind::turn) return put("pass_turn");
    put_operation(commit.channel->kind == ChannelKind::event ? "set" : "commit", commit.channel);
    put(flag(commit.proxy_fence, " proxy_fence"));
  }

  void print(const ChannelWait& wait) {
    wait.channel->kind == ChannelKind::turn ? put("take_turn") : put_operation("wait", wait.channel, wait.slot);
  }

  void print(const TensorGemm& product) {
    print(product.gemm);
    put(" warps ", product.warps.rows, "x", product.warps.columns, "x", product.warps.replicas,
        flag(product.warps.transposed, " transposed"));
    put(product.wgmma_width != 0 ? fmt::format(" wgmma n{}", product.wgmma_width) : " mma");
  }

  void print(const FragmentReduce& reduce) {
    put("fragment_reduce_", name_of(reduce.op), " ", reduce.source, " -> ", reduce.target, " dim ", reduce.dim,
        flag(reduce.absolute, " absolute"));
    if (reduce.scratch) put(" through ", reduce.scratch);
  }

  void print(const AsyncCopy& async) {
    put("async_");
    print(async.copy);
    put(" width ", async.width, flag(async.is_prefetched, " ahead"));
    if (async.is_gather()) put(" at ", async.position);
    if (async.channel) put(" for ", async.channel->name, "[", async.slot, "]");
  }

  void print(const MatrixStore& store) {
    put("matrix_");
    print(store.copy);
  }

  void print(const BulkStore& store) {
    put("bulk_");
    print(store.copy);
    if (store.scratch) put(" through ", store.scratch);
    put(flag(store.repeats, " repeats"), flag(store.lingers, " lingers"), flag(store.in_strips, " in strips"),
        flag(store.by_threads, " by threads"));
  }

  void print(const BulkLoad& load) {
    put("bulk_");
    print(load.copy);
    put(" for ", load.channel->name, "[", load.slot, "]");
  }

  void print(const GemmWait& wait) { put("gemm_wait ", wait.pending, " retires [", wait.retired, "]"); }
  void print(const AsyncCopyCommit& /*commit*/) { put("async_commit"); }
  void print(const AsyncCopyWait& wait) { put("async_wait ", wait.pending); }
  void print(const SplitSum& sum) { put(sum.join ? "join_sum " : "split_sum ", sum.total); }
  void print(const Claim& claim) { put("claim ", claim.tile); }
  void print(const ChannelRelease& release) {
    put_operation(release.late ? "release_late" : "release", release.channel);
  }
  void print(const ChannelSkip& skip) { put_operation("skip", skip.channel); }
  void print(const ClusterReduce& reduce) {
    put("cluster_reduce_", name_of(reduce.op), " ", reduce.values, " through ", reduce.inbox);
  }
  void print(const Barrier& barrier) {
    put("barrier", flag(barrier.roles_threads > 0, " across roles"), flag(barrier.proxy_fence, " proxy_fence"));
  }

  std::size_t depth_ = 0;
};

template <class Printable>
std::string printed(const Printable& printable) {
  Printer printer;
  printer.print(printable);
  return std::move(printer.text);
}

}  // namespace

std::string to_string(const Program& program) { return printed(program); }
std::string to_string(const Block& block) { return printed(block); }

std::string to_key_text(const Program& program) {
  std::string text = printed(program) + "stages";
  for (const Kernel& kernel : program.kernels) {
    for_each_stmt(kernel.body, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>()) text += fmt::format(" {}", loop->stages);
    });
  }
  return text;
}

std::string to_string(const Expr& expr) {
  ExprPrinter printer;
  printer.put(expr);
  return std::move(printer.text);
}

}  // namespace tilejit::ir
