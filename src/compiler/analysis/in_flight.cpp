#include "compiler/analysis/in_flight.hpp"

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {

using namespace ir;

Buffer awaited_buffer(const Stmt& stmt, const Effects& effects, const TensorGemm& running) {
  const Buffer &a = running.gemm.a.buffer, &b = running.gemm.b.buffer, &c = running.gemm.c.buffer;
  if (const auto* barrier = stmt.as<Barrier>()) {
    const auto freed = std::ranges::find_if(barrier->frees, [&](const Buffer& tile) { return tile == a || tile == b; });
    return freed == barrier->frees.end() ? nullptr : *freed;
  }
  // wgmmas of one shape may follow each other on one accumulator. Before one that surely clears it, ptxas would take
  // the registers for dead, and use them while the first still writes them.
  const TensorGemm* next = as_wgmma(stmt);
  const bool chains = next && next->gemm.c.buffer == c && next->wgmma_width == running.wgmma_width &&
                      next->gemm.a.buffer->dtype == a->dtype && !next->gemm.promotes && !is_true(next->gemm.clear);
  if (!chains && effects.touched.contains(c)) return c;
  if (effects.writes.contains(a) || (!next && a->space == Space::fragment && effects.touched.contains(a))) return a;
  return effects.writes.contains(b) ? b : nullptr;
}

bool may_outlast_iteration(const TensorGemm& running, const Block& loop) {
  const BufferSet written = effects_of(loop).writes;
  const auto uses_sums = [&](const Stmt& stmt) {
    if (const TensorGemm* next = as_wgmma(stmt))
      return next->gemm.c.buffer == running.gemm.c.buffer && is_true(next->gemm.clear);
    return !any_stmt({stmt}, as_wgmma) && !stmt.as<If>() && effects_of(stmt).touched.contains(running.gemm.c.buffer);
  };
  return !written.contains(running.gemm.a.buffer) && !written.contains(running.gemm.b.buffer) &&
         std::ranges::none_of(loop, uses_sums);
}

bool may_outlast_block(const ChannelRelease& release) { return release.channel->slots > (release.late ? 2 : 1); }

}  // namespace tilejit::passes
