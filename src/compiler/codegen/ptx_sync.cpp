// Barriers, fences and waits.
#include "compiler/codegen/ptx.hpp"

namespace tilejit::codegen {
namespace {

const char* opcode_of(thread::Signal signal) {
  using enum thread::Signal;
  switch (signal) {
    case proxy_fence: return "fence.proxy.async.shared::cta";
    case global_proxy_fence: return "fence.proxy.async.global";
    case mbarrier_fence: return "fence.mbarrier_init.release.cluster";
    case async_copy_commit: return "cp.async.commit_group";
    case wgmma_fence: return "wgmma.fence.sync.aligned";
    case wgmma_commit: return "wgmma.commit_group.sync.aligned";
    case bulk_commit: return "cp.async.bulk.commit_group";
    case cluster_arrive: return "barrier.cluster.arrive.release";
    case cluster_arrive_relaxed: return "barrier.cluster.arrive.relaxed";
    case cluster_wait: return "barrier.cluster.wait.acquire";
    case start_next_grid: return "griddepcontrol.launch_dependents";
    case await_last_grid: return "griddepcontrol.wait";
    case warp_sync: break;
  }
  internal_error("this signal has no opcode");
}

const char* opcode_of(thread::WaitGroup::Kind kind) {
  using enum thread::WaitGroup::Kind;
  switch (kind) {
    case async_copy: return "cp.async.wait_group";
    case wgmma: return "wgmma.wait_group.sync.aligned";
    case bulk_read: return "cp.async.bulk.wait_group.read";
    case bulk: return "cp.async.bulk.wait_group";
  }
  internal_error("this wait has no opcode");
}

}  // namespace

std::string print_call(Context& context, const thread::Barrier& barrier) {
  return context.prelude.call(mnemonic(thread::barrier_wait_opcode(barrier.waits_apart), "$id, $threads",
                                       {immediate("id", barrier.id), immediate("threads", barrier.threads)}));
}

std::string print_call(Context& context, const thread::EventBarrier& event) {
  const char* const opcode = event.waits ? thread::barrier_wait_opcode(event.waits_apart) : "bar.arrive";
  return context.prelude.call(
      mnemonic(opcode, "$id, $threads", {immediate("id", event.id), immediate("threads", event.threads)}));
}

std::string print_call(Context& context, const thread::Pace& pace) {
  // Spelled unlike the others, whose wrappers take the number as a template argument.
  const char* const wait = pace.waits_apart ? "barrier.cta.sync" : "barrier.sync.aligned";
  return context.prelude.call(mnemonic(pace.waits ? wait : "barrier.arrive.aligned", "$id, $threads",
                                       {value_operand(context, "id", pace.id), immediate("threads", pace.threads)}));
}

std::string print_call(Context& context, thread::Signal signal) {
  if (signal == thread::Signal::warp_sync) return "::__syncwarp()";
  return context.prelude.call(mnemonic(opcode_of(signal), "", {}));
}

std::string print_call(Context& context, const thread::WaitGroup& wait) {
  return context.prelude.call(mnemonic(opcode_of(wait.kind), "$pending", {immediate("pending", wait.pending)}));
}

std::string print_call(Context& context, const thread::MbarrierInit& init) {
  return context.prelude.call({"mbarrier_init",
                               "mbarrier.init.shared::cta.b64 [$barrier], $arrivals;",
                               {address_operand(context, "barrier", init.barrier),
                                input("arrivals", DType::u32, std::to_string(init.arrivals))}});
}

std::string print_call(Context& context, const thread::MbarrierArrive& arrive) {
  const Operand barrier = address_operand(context, "barrier", arrive.barrier);
  if (arrive.after_copies)
    return context.prelude.call(mnemonic("cp.async.mbarrier.arrive.noinc.shared.b64", "[$barrier]", {barrier}));
  if (arrive.block) {
    return context.prelude.call({"mbarrier_arrive_at",
                                 ".reg .b32 remote;\nmapa.shared::cluster.u32 remote, $barrier, "
                                 "$block;\nmbarrier.arrive.shared::cluster.b64 _, [remote];",
                                 {barrier, value_operand(context, "block", arrive.block)}});
  }
  if (arrive.expect_bytes == 0) {
    return context.prelude.call({"mbarrier_arrive", "mbarrier.arrive.shared::cta.b64 _, [$barrier];", {barrier}});
  }
  return context.prelude.call({"mbarrier_arrive_expecting",
                               "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $bytes;",
                               {barrier, input("bytes", DType::u32, std::to_string(arrive.expect_bytes))}});
}

std::string print_call(Context& context, const thread::MbarrierWait& wait) {
  // The loop is inside the asm, so the compiler sees straight-line code and keeps wgmma in flight across it.
  return context.prelude.call(
      {"mbarrier_wait",
       ".reg .pred done;\nretry: mbarrier.try_wait.parity.shared::cta.b64 done, [$barrier], $parity;\n@!done bra "
       "retry;",
       {address_operand(context, "barrier", wait.barrier), value_operand(context, "parity", wait.parity)}});
}

std::string print_call(Context& context, const thread::RemoteWrite& write) {
  return context.prelude.call(
      {"st_async",
       fmt::format(".reg .b32 there, counter;\nmapa.shared::cluster.u32 there, $target, "
                   "$block;\nmapa.shared::cluster.u32 counter, $barrier, $block;\n"
                   "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{} [there], $value, [counter];",
                   ptx_type(write.value->dtype)),
       {address_operand(context, "target", write.target), value_operand(context, "value", write.value),
        address_operand(context, "barrier", write.barrier), value_operand(context, "block", write.block)}});
}

std::string print_call(Context& context, const thread::SetRegisters& set) {
  return context.prelude.call(mnemonic(fmt::format("setmaxnreg.{}.sync.aligned.u32", set.increase ? "inc" : "dec"),
                                       "$count", {immediate("count", set.count)}));
}

}  // namespace tilejit::codegen
