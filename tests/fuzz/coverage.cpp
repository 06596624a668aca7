#include "fuzz/coverage.hpp"

#include <fmt/format.h>

#include <array>
#include <map>

#include "base/dtype.hpp"
#include "base/overloaded.hpp"
#include "compiler/ir/print_expr.hpp"

namespace tilejit::fuzz {
namespace {

using namespace thread;

/// Lowerings that show only in a remark.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> remarked{{
    {"plain multiply-adds", "gemm by FMA"},
    {"is transposed first", "gemm operand transposed first"},
    {"widened to f16", "fp8 widened to f16"},
    {"passes through shared memory", "staging"},
    {"isn't prefetched", "copy kept in order"},
    {"shared memory holds", "fewer stages than asked for"},
    {"cp.async:", "copy by plain loads"},
}};

std::string_view space_of(const Address& address) {
  return address.buffer->space == ir::Space::global ? "global" : "shared";
}

class Collector {
 public:
  template <class... Values>
  void add(std::string_view group, fmt::format_string<Values...> text, Values&&... values) {
    features.insert(fmt::format("{}: {}", group, fmt::format(text, std::forward<Values>(values)...)));
  }

  void lowering(std::string_view name) { add("lowering", "{}", name); }

  void visit(const Block& block, const KernelPlan& plan) {
    for (const Stmt& stmt : block) std::visit([&](const auto& node) { note(node, plan); }, stmt.node);
  }

  std::set<std::string> features;

 private:
  template <class... Values>
  void form(fmt::format_string<Values...> text, Values&&... values) {
    add("form", text, std::forward<Values>(values)...);
  }

  void note(const For& loop, const KernelPlan& plan) {
    if (loop.goes_on) lowering("loop with an exit");
    if (loop.var->name == "early") lowering("cp.async pipeline");
    if (ir::as_integer(loop.start) > loop.var->range.min) lowering("late stage");  // its prologue stands before it
    visit(loop.body, plan);
  }

  void note(const If& branch, const KernelPlan& plan) {
    visit(branch.then_body, plan);
    visit(branch.else_body, plan);
  }

  void note(const Let& let, const KernelPlan& /*plan*/) {
    if (let.var->name == "team") lowering("teams");
    if (let.var->name == "so_far") lowering("late stage under a guard");
    if (let.var->name == "is_owed") lowering("wgmma in flight out of a branch or an inner loop");
    // A descriptor is bound as address | fields, with the swizzle in the top two bits.
    if (let.var->dtype != DType::u64 || !let.var->name.ends_with("_descriptor")) return;
    ir::for_each_node(let.value, [&](const Expr& node) {
      if (node->op == ir::Op::constant && node->dtype == DType::u64)
        swizzles_[let.var] = std::array{0, 128, 64, 32}[node->bits >> 62];
    });
  }

  void note_descriptor(char side, const Expr& descriptor, bool mn_major) {
    for (const auto& [var, swizzle] : swizzles_) {
      if (ir::uses(descriptor, var)) form("wgmma {} {}-major, swizzle {}", side, mn_major ? "MN" : "K", swizzle);
    }
  }

  void note(const Wgmma& wgmma, const KernelPlan& /*plan*/) {
    const std::string_view sources = wgmma.a.array ? "RS" : "SS";
    lowering(fmt::format("wgmma {}", sources));
    form("wgmma {} {} x {}", sources, wgmma.a_type, wgmma.b_type);
    form("wgmma n{:03}", wgmma.n);
    if (!wgmma.a.array) note_descriptor('a', wgmma.a_descriptor, wgmma.a_mn_major);
    note_descriptor('b', wgmma.b_descriptor, wgmma.b_mn_major);
  }

  void note_tma(std::string_view direction, const TensorMapRecipe& map) {
    lowering(fmt::format("TMA {}", direction));
    form("TMA {} {}d", direction, map.box.size());
    form("TMA {}, swizzle {}", direction, map.swizzle_bytes);
    form("TMA {} of {}-byte elements", direction, map.element_bytes);
  }

  void note(const TmaLoad& load, const KernelPlan& plan) {
    note_tma("load", plan.tensor_maps[load.map]);
    if (load.multicast) lowering("multicast"), form("multicast to {} blocks", plan.cluster);
  }

  void note(const TmaStore& store, const KernelPlan& plan) {
    note_tma(store.adds ? "reduce" : "store", plan.tensor_maps[store.map]);
  }

  void note(const WaitGroup& wait, const KernelPlan& /*plan*/) {
    constexpr std::array kinds{"cp.async", "wgmma", "bulk read", "bulk"};
    form("wait for {}, {} pending", kinds.at(static_cast<std::size_t>(wait.kind)), wait.pending);
    if (wait.kind == WaitGroup::Kind::wgmma && wait.pending > 0) lowering("wgmma left in flight");
  }

  template <class Node>
  void note(const Node& node, const KernelPlan& /*plan*/) {
    Overloaded{
        [&](const Mma& mma) { lowering("mma.sync"), form("mma.sync {} x {}", mma.a.array->dtype, mma.b.array->dtype); },
        [&](const LoadMatrix& load) { form("ldmatrix x{}{}", load.matrices, load.transpose ? " transposed" : ""); },
        [&](const StoreMatrix& store) {
          lowering("stmatrix"), form("stmatrix x{}{}", store.matrices, store.transpose ? " transposed" : "");
        },
        [&](const AsyncCopy& copy) {
          lowering("cp.async"), form("cp.async {:2} bytes", copy.bytes);
          if (copy.barrier.buffer) lowering("gather by a producer");
        },
        [&](const PairArithmetic& pairs) { form("{} arithmetic in pairs", pairs.target.array->dtype); },
        [&](const Declare& declare) {
          if (declare.array->name == "parts") lowering("reduction across warps");
        },
        [&](const Comment& comment) {
          if (comment.text.starts_with("the transpose of")) lowering("gemm transposed");
          if (comment.text.starts_with("acquire ")) lowering("a role writes a channel");
          if (comment.text.ends_with("_broadcast")) lowering("the first warpgroup's results broadcast");
          if (comment.text == "cumsum") lowering("cumsum");
          if (comment.text.starts_with("join the lanes")) lowering("running sum split over lanes");
          if (comment.text.starts_with("clear the end")) lowering("TMA load with a valid count");
        },
        [&](const Shuffle& shuffle) {
          lowering(shuffle.lane ? "shuffle from a computed lane" : "butterfly shuffle"),
              form("shuffle {}", shuffle.result->dtype);
        },
        [&](const TestAlignment&) { lowering("alignment tested at run time"); },
        [&](const Pace&) { lowering("warpgroups or teams take turns"); },
        [&](const RemoteWrite& write) { lowering("cluster reduction"), form("st.async {}", write.value->dtype); },
        [&](const AwaitFlag& wait) { lowering("hand-over"), form("wait for a flag of {}", wait.value->dtype); },
        [&](const SetRegisters&) { lowering("setmaxnreg"); },
        [&](const Move& move) { form("move {} to {}", move.source.array->dtype, move.target.array->dtype); },
        [&](const Read& read) { form("load {} {:2} bytes", space_of(read.source), size_of(read.result->dtype)); },
        [&](const Write& write) { form("store {} {:2} bytes", space_of(write.target), size_of(write.value->dtype)); },
        [&](const ReadVector& read) { form("load {} {:2} bytes, vector", space_of(read.source), read.bytes); },
        [&](const WriteVector& write) { form("store {} {:2} bytes, vector", space_of(write.target), write.bytes); },
        [&](const AddVector& add) {
          lowering("vector atomic"), form("atomic add global {}, {:2} bytes", add.target.buffer->dtype, add.bytes);
        },
        [&](const Atomic& atomic) {
          lowering("atomic");
          form("atomic {} {} {}", ir::name_of(atomic.op), space_of(atomic.target), atomic.value->dtype);
        },
        [](const auto&) {},
    }(node);
  }

  std::map<Var, int> swizzles_;
};

}  // namespace

std::set<std::string> features_of(const Module& module, std::span<const ViewClass> variant) {
  Collector collector;
  for (const Kernel& kernel : module.kernels) {
    collector.visit(kernel.body, kernel.plan);
    if (kernel.plan.persistent) collector.lowering("persistent kernel");
    if (kernel.plan.early_start) collector.lowering("early start");
  }
  if (module.kernels.size() > 1) collector.lowering("several kernels");
  for (const Remark& remark : module.remarks) {
    for (const auto& [words, name] : remarked) {
      if (remark.text.find(words) != std::string::npos) collector.lowering(name);
    }
  }
  for (const ViewClass& view : variant) {
    collector.add("view", "aligned to {:2} bytes", view.alignment);
    if (view.same_as >= 0) collector.add("view", "in place");
    if (view.wide) collector.add("view", "64-bit offsets");
    if (!view.mappable) collector.add("view", "a stride below 1");
  }
  return std::move(collector.features);
}

}  // namespace tilejit::fuzz
