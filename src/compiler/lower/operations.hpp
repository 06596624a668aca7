// The lowering of each tile operation.
#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

void lower_parallel(Context& context, const ir::Parallel& loop);
void lower_shuffles(Context& context, const ir::Parallel& loop);
void lower_reduce(Context& context, const ir::FragmentReduce& reduce);
void lower_split_sum(Context& context, const ir::SplitSum& sum);
void lower_async_copy(Context& context, const ir::AsyncCopy& async);
void lower_mma(Context& context, const ir::TensorGemm& product);
void lower_wgmma(Context& context, const ir::TensorGemm& product);
void lower_gemm_wait(Context& context, const ir::GemmWait& wait);
void lower_matrix_store(Context& context, const ir::MatrixStore& store);
void lower_bulk_store(Context& context, const ir::BulkStore& store);

/// Emits the code of the current role: its registers, then its statements. If it `awaits_cluster`, it has arrived at
/// the cluster's barrier and has yet to wait there.
void lower_role(Context& context, const ir::Block& body, bool awaits_cluster = false);

}  // namespace tilejit::lower
