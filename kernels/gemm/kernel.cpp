#include "gemm/kernel.hpp"

#include "gemm/epilogue.hpp"
#include "gemm/groups.hpp"

namespace tilejit::kernels {
namespace {

/// A range of a factor's M or N.
T::Region part_of(const T::Tile& factor, bool k_first, int first, int count) {
  return k_first ? factor(T::all, T::slice(first, count)) : factor(T::slice(first, count), T::all);
}

/// Calls `load` for each piece of the tile at `start`, with its source and its place in the tile.
void for_each_piece(const GemmSide& side, const T::Expr& extent, const T::Expr& start,
                    const std::function<void(const T::Slice& source, int first, int count)>& load) {
  int first = 0;
  for (const int count : side.pieces()) {
    load(T::slice(T::select(start < extent - first, start + first, 0), count), first, count);
    first += count;
  }
}

class Product {
 public:
  Product(const GemmTiling& tiling, const GemmOperands& operands, const GemmEpilogue& own)
      : tiling_(tiling), operands_(operands), own_(own) {}

  void trace_whole() const {
    for_each_tile(operands_.batch, [&](const T::Expr& row, const T::Expr& column, const T::Expr& batch) {
      compute({batch, row * tiling_.tile_m, column * tiling_.tile_n});
    });
  }

  /// Walks patches of the tiles that exist, so that the idle places of the grid all come last.
  void trace_grouped() const {
    constexpr int patch_rows = 8;
    const GroupTiles tiles(operands_, problem_.batch, tiling_.tile_m);
    const int cluster = tiling_.cluster_n;
    const T::Expr columns = T::max(T::ceildiv(column_tiles(), cluster), 1);
    for (auto [rank, item] : T::Persistent(cluster, tiles.most() * columns, kernel_options(T::BlockOrder::linear))) {
      const auto count = tiles.count();
      T::If(item < count * columns, [&, rank = rank, item = item] {
        const auto first_row = item / columns / patch_rows * patch_rows, in_patch = item - first_row * columns;
        const auto rows = T::clamp(count - first_row, 1, patch_rows);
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
    for_each_tile(T::Expr(problem_.planes()) * splits,
                  [&](const T::Expr& row, const T::Expr& column, const T::Expr& plane) {
                    const auto batch = plane / splits, split = plane % splits;
                    const T::Tile sum = multiply({batch, row * rows, column * tiling_.tile_n}, split * tiling_.steps());
                    T::copy(sum, partials(batch, split, row * rows, column * width));
                  });
    add_up(partials);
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
    const T::Tile result = T::alloc_fragment({tiling_.tile_m, tiling_.tile_n}, problem_.out_dtype, "result");
    if (problem_.gated) lay_out_in_bands(result);
    const TileEpilogue epilogue(problem_, operands_, own_, place, result);
    const T::Tile sum = multiply(place, 0);
    epilogue.store([&](int weight, const T::Expr& i, const T::Expr& j) { return sum(i, j + weight * tiling_.tile_n); },
                   tiling_.teams == 1);
  }

  /// The main loop.
  T::Tile multiply(const TilePlace& place, const T::Expr& first_step) const {
    const int rows = tiling_.tile_m, width = tiling_.width(), depth = tiling_.tile_k;
    const T::Tile a = alloc_factor(rows, problem_.transpose_a, problem_.a_dtype, "a_tile");
    const T::Tile b = alloc_factor(width, !problem_.transpose_b, problem_.b_dtype, "b_tile");
    T::Tile sum = T::alloc_fragment({rows, width}, problem_.sum_dtype(), "sum");
    if (needs_layout()) lay_out_in_bands(sum);
    // A sum that the first product overwrites keeps its registers throughout the last tile's epilogue.
    const bool is_crowded = problem_.scaling == GemmScaling::row || problem_.a_dtype == DType::i8 ||
                            (tiling_.has_three_warpgroups() && problem_.activation > GemmActivation::relu);
    const bool has_room = problem_.has_light_epilogue() && size_of(problem_.out_dtype) <= 2 &&
                          tiling_.sum_registers() <= 128 && !is_crowded;
    const bool clears = problem_.promotes() || problem_.k == 0 || problem_.any_shape || tiling_.teams > 1 || !has_room;
    if (clears) T::clear(sum);
    if (problem_.k == 0) return sum;

    const T::Expr steps = problem_.any_shape ? T::ceildiv(operands_.k, depth) : T::Expr(tiling_.steps());
    for (auto step : T::Pipelined(steps, {.num_stages = tiling_.stages})) {
      const auto along_k = T::slice((first_step + step) * depth, depth);
      for_each_piece(tiling_.side_m(), operands_.m, place.row, [&](const T::Slice& along_m, int first, int count) {
        T::copy(problem_.transpose_a ? operands_.a(place.batch, along_k, along_m)
                                     : operands_.a(place.batch, along_m, along_k),
                part_of(a, problem_.transpose_a, first, count), {.read_once = tiling_.streams_a()});
      });
      for (int weight = 0; weight < problem_.weights(); ++weight) {
        const Batched& from = operands_.weights[weight].values;
        for_each_piece(tiling_.side_n(), operands_.n, place.column, [&](const T::Slice& along_n, int first, int count) {
          T::copy(problem_.transpose_b ? from(place.batch, along_n, along_k) : from(place.batch, along_k, along_n),
                  columns_of(b, weight * tiling_.tile_n + first, count), {.read_once = tiling_.streams_b()});
        });
      }
      if (problem_.promotes()) {
        promote(a, b, sum, place, first_step + step);
      } else {
        T::gemm(a, b, sum, gemm_options(clears ? T::Expr(false) : step == 0));
      }
    }
    return sum;
  }

  /// Adds one step's product to the sum in f32.
  void promote(const T::Tile& a, const T::Tile& b, const T::Tile& sum, const TilePlace& place,
               const T::Expr& step) const {
    const int rows = tiling_.tile_m, columns = tiling_.product_width();
    const T::Tile product = T::alloc_fragment({rows, columns}, problem_.product_dtype(), "product");
    if (needs_layout()) lay_out_in_bands(product);
    for (int first = 0; first < tiling_.width(); first += columns) {
      T::gemm(a, columns_of(b, first, columns), product, gemm_options(true));
      if (problem_.scaling != GemmScaling::block) {
        for (auto [i, j] : T::Parallel(rows, columns)) sum(i, j + first) += product(i, j);
        continue;
      }
      // Loaded while the tensor cores work.
      const T::Tile scales = T::alloc_fragment({rows}, T::f32, "scales");
      const Batched& b_scale = *operands_.weights[first / tiling_.tile_n].scale;
      const auto block = (place.column + first % tiling_.tile_n) / scale_block;
      for (auto i : T::Parallel(rows)) {
        scales(i) = (*operands_.a_scale)(place.batch, place.row + i, step) * b_scale(place.batch, block, step);
      }
      for (auto [i, j] : T::Parallel(rows, columns)) sum(i, j + first) += product(i, j) * scales(i);
    }
  }

  /// The second kernel of a split product.
  void add_up(const T::Buffer& partials) const {
    constexpr int elements = 1024;
    const int columns = tiling_.tile_n, rows = elements / columns;
    for (auto [column, row, batch] :
         T::Kernel(tiling_.column_tiles(), T::ceildiv(operands_.m, rows), problem_.planes(),
                   {.threads = elements / 4, .order = T::BlockOrder::linear, .early_start = true})) {
      const TilePlace place{batch, row * rows, column * columns};
      const auto first = column * tiling_.width();
      const T::Tile result = T::alloc_fragment({rows, columns}, problem_.out_dtype, "result");
      const auto total = [&](int weight, const T::Expr& i, const T::Expr& j) {
        std::optional<T::Expr> sum;
        for (int split = 0; split < tiling_.splits; ++split) {
          const T::Expr part = partials(place.batch, split, place.row + i, first + weight * columns + j);
          sum.emplace(sum ? *sum + part : part);
        }
        return *sum;
      };
      TileEpilogue(problem_, operands_, own_, place, result).store(total, false);
    }
  }

  T::Tile alloc_factor(int outer, bool k_first, DType dtype, std::string_view name) const {
    const int depth = tiling_.tile_k;
    return T::alloc_shared({k_first ? depth : outer, k_first ? outer : depth}, dtype, name);
  }

  T::Region columns_of(const T::Tile& b, int first, int count) const {
    return part_of(b, !problem_.transpose_b, first, count);
  }

  T::GemmOptions gemm_options(const T::Expr& clear) const {
    return {.transpose_a = problem_.transpose_a,
            .transpose_b = problem_.transpose_b,
            .clear_accum = clear,
            .tf32 = problem_.tf32,
            .fast_sums = problem_.fast_sums};
  }

  T::Expr column_tiles() const { return T::ceildiv(operands_.n, tiling_.tile_n); }

  bool needs_layout() const {
    return tiling_.is_transposed() || problem_.gated || tiling_.product_width() != tiling_.width();
  }

  /// An accumulator whose warps take whole bands in turn. A thread then holds the same places in every range of columns
  /// that the tile is cut into.
  void lay_out_in_bands(const T::Tile& tile) const {
    const int row = tiling_.is_transposed() ? 1 : 0, column = 1 - row;
    const int warps = tiling_.threads() / 32, band = 16 * warps;
    const std::vector<int> shape = tile.shape();
    T::annotate_layout(
        tile,
        {.threads = {{4, column, 2}, {8, row, 1}, {warps, row, 16}},
         .registers = {{2, column, 1}, {2, row, 8}, {shape[column] / 8, column, 8}, {shape[row] / band, row, band}}});
  }

  const GemmTiling& tiling_;
  const GemmOperands& operands_;
  const GemmEpilogue& own_;
  const GemmProblem& problem_ = tiling_.problem;
};

}  // namespace

void trace_gemm(const GemmTiling& tiling, const GemmOperands& operands, const GemmEpilogue& own) {
  const Product product(tiling, operands, own);
  if (tiling.problem.form == GemmForm::grouped) return product.trace_grouped();
  tiling.splits > 1 ? product.trace_split() : product.trace_whole();
}

}  // namespace tilejit::kernels
