// How the tiles of a GEMM are dealt out to the blocks.
#include "gemm/kernel.hpp"

#include <tilejit/blocks/stream_k.hpp>

#include "gemm/epilogue.hpp"
#include "gemm/main_loop.hpp"
#include "gemm/row_passes.hpp"

namespace tilejit::kernels {
namespace {

class GemmKernels {
 public:
  GemmKernels(const GemmTiling& tiling, const GemmOperands& operands, const OwnSteps& own)
      : tiling_(tiling), operands_(operands), own_(own) {}

  void trace_whole() const {
    for_each_tile(operands_.batch, [&](const T::Expr& row, const T::Expr& column, const T::Expr& batch) {
      compute({batch, row * tiling_.tile_m, column * tiling_.tile_n});
    });
  }

  /// Walks patches of the tiles that exist, so that the idle places of the grid all come last.
  void trace_grouped(const GroupTiles& tiles) const {
    const int cluster = tiling_.cluster_n;
    const T::Expr columns = T::max(T::ceildiv(column_tiles(), cluster), 1);
    for (auto [rank, item] : T::Persistent(cluster, tiles.most() * columns, kernel_options(T::BlockOrder::linear))) {
      T::If(item < tiles.count() * columns, [&, rank = rank, item = item] {
        const auto [first_row, rows] = tiles.patch_of(item / columns);
        const auto in_patch = item - first_row * columns;
        compute(
            tiles.place(first_row + in_patch % rows, (T::max(in_patch / rows, 0) * cluster + rank) * tiling_.tile_n));
      });
    }
  }

  /// The last split may reach past K, where it reads zeros.
  void trace_split() const {
    const int splits = tiling_.splits, rows = tiling_.tile_m, width = tiling_.width();
    const T::Buffer partials = T::alloc_global({problem_.planes(), splits, operands_.m, tiling_.partial_columns()},
                                               problem_.sum_dtype(), "partials");
    for_each_tile(
        T::Expr(problem_.planes()) * splits, [&](const T::Expr& row, const T::Expr& column, const T::Expr& plane) {
          const auto batch = plane / splits, split = plane % splits;
          const T::Tile sum =
              loop_.multiply({batch, row * rows, column * tiling_.tile_n}, split * tiling_.steps(), tiling_.steps());
          T::copy(sum, partials(batch, split, row * rows, column * width));
        });
    const SumsAt sums_at = [&](const TilePlace& place) { return added_up(partials, place); };
    tiling_.normalizes_sums() ? normalize_output(tiling_, operands_, own_, sums_at) : finish_splits(sums_at);
  }

  /// A transposed tile is handed on as the tensor cores make it, where a thread has neighbours in a row.
  void trace_stream_k() const {
    const bool turns = tiling_.is_transposed();
    const int rows = tiling_.tile_m, width = tiling_.width();
    const int steps = std::max(tiling_.scale_steps(), 1);  // that stay together
    const T::Expr all_columns = column_tiles() * width;
    const blocks::StreamK stream_k({.m = turns ? all_columns : operands_.m,
                                    .n = turns ? operands_.m : all_columns,
                                    .k = operands_.k,
                                    .tile_m = turns ? width : rows,
                                    .tile_n = turns ? rows : width,
                                    .tile_k = steps * tiling_.tile_k,
                                    .dtype = problem_.sum_dtype(),
                                    .blocks = tiling_.gpu.sm_count,
                                    .least_steps = T::ceildiv(tiling_.least_steps(), steps)});
    for (const auto& part : stream_k.kernel(kernel_options(T::BlockOrder::linear))) {
      const TilePlace place{0, turns ? part.column : part.row, (turns ? part.row : part.column) / problem_.weights()};
      const TileEpilogue epilogue = epilogue_at(place);
      const T::Tile sum = loop_.multiply(place, part.first_step * steps, (part.end_step - part.first_step) * steps);
      const T::Tile handed = turns ? loop_.turned(sum, 1) : sum;
      stream_k.finish(part, handed, [&] { store(epilogue, turns ? loop_.turned(handed, 0) : sum); });
    }
  }

 private:
  using TileBody = std::function<void(const T::Expr& row, const T::Expr& column, const T::Expr& plane)>;

  T::KernelOptions kernel_options(T::BlockOrder order) const {
    return {.threads = tiling_.threads(),
            .order = order,
            .cluster = tiling_.cluster(),
            .teams = tiling_.teams,
            .early_start = true};
  }

  /// A cluster lies along the grid's first extent. The tiles that round it up are outside the output.
  void for_each_tile(const T::Expr& planes, const TileBody& body) const {
    const int cluster = tiling_.cluster();
    const bool rows_first = tiling_.rows_first();
    const T::Expr rows = T::ceildiv(operands_.m, tiling_.tile_m), columns = column_tiles();
    for (auto [first, second, plane] :
         T::Persistent(T::ceildiv(rows_first ? rows : columns, cluster) * cluster, rows_first ? columns : rows, planes,
                       kernel_options(T::BlockOrder::grouped))) {
      body(rows_first ? first : second, rows_first ? second : first, plane);
    }
  }

  void compute(const TilePlace& place) const {
    const TileEpilogue epilogue = epilogue_at(place);
    if (tiling_.is_sliced()) return epilogue.store(loop_.multiply_in_slices(place));
    store(epilogue, loop_.multiply(
                        place, 0, problem_.any_k ? T::ceildiv(operands_.k, tiling_.tile_k) : T::Expr(tiling_.steps())));
  }

  TileEpilogue epilogue_at(const TilePlace& place) const {
    const T::Tile result = T::alloc_fragment({tiling_.tile_m, tiling_.tile_n}, problem_.out_dtype, "result");
    if (problem_.gated && !tiling_.is_sliced()) loop_.lay_out_in_bands(result);
    const ColumnLoads loads = tiling_.is_transposed() ? ColumnLoads::early
                              : tiling_.teams == 1    ? ColumnLoads::through_shared
                                                      : ColumnLoads::late;
    return {problem_, operands_, own_, place, result, loads};
  }

  void store(const TileEpilogue& epilogue, const T::Tile& sum) const {
    epilogue.store([&](int weight, const T::Expr& i, const T::Expr& j) { return sum(i, j + weight * tiling_.tile_n); });
  }

  Sums added_up(const T::Buffer& partials, const TilePlace& place) const {
    return [this, partials, place](int weight, const T::Expr& i, const T::Expr& j) {
      const int columns = tiling_.tile_n;
      const auto column = place.column + j;
      const auto stored =
          problem_.gated ? column / columns * tiling_.width() + weight * columns + column % columns : column;
      std::optional<T::Expr> sum;
      for (int split = 0; split < tiling_.splits; ++split) {
        const T::Expr part = partials(place.batch, split, place.row + i, stored);
        sum.emplace(sum ? *sum + part : part);
      }
      return *sum;
    };
  }

  /// The second kernel of a split GEMM.
  void finish_splits(const SumsAt& sums_at) const {
    constexpr int elements = 1024;
    const int columns = tiling_.tile_n, rows = elements / columns;
    for (auto [column, row, batch] :
         T::Kernel(tiling_.column_tiles(), T::ceildiv(operands_.m, rows), problem_.planes(),
                   {.threads = elements / 4, .order = T::BlockOrder::linear, .early_start = true})) {
      const TilePlace place{batch, row * rows, column * columns};
      const T::Tile result = T::alloc_fragment({rows, columns}, problem_.out_dtype, "result");
      TileEpilogue(problem_, operands_, own_, place, result, ColumnLoads::late).store(sums_at(place));
    }
  }

  T::Expr column_tiles() const { return T::ceildiv(operands_.n, tiling_.tile_n); }

  const GemmTiling& tiling_;
  const GemmOperands& operands_;
  const OwnSteps& own_;
  const GemmProblem& problem_ = tiling_.problem;
  const MainLoop loop_{tiling_, operands_};
};

}  // namespace

void trace_gemm(const GemmTiling& tiling, const GemmOperands& operands, const OwnSteps& own, const GroupTiles* groups) {
  const GemmOperands read = tiling.problem.quantization.act_order
                                ? with_reordered_inputs(tiling.problem, operands, groups, tiling.tile_m)
                                : operands;
  const GemmKernels kernels(tiling, read, own);
  if (groups != nullptr) return kernels.trace_grouped(*groups);
  if (tiling.is_stream_k()) {
    kernels.trace_stream_k();
  } else {
    tiling.splits > 1 ? kernels.trace_split() : kernels.trace_whole();
  }
  if (operands.norm && !tiling.normalizes_sums() && tiling.problem.n > 0)
    normalize_output(tiling, operands, own, nullptr);
}

}  // namespace tilejit::kernels
