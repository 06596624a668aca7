// With n = (x - mean) * rstd and g = out_gradient * weight:
//
//   x_gradient = (g - n * mean(g * n) - mean(g)) * rstd     weight_gradient = the sum over rows of out_gradient * n
//
// RMSNorm has no mean and no mean(g).
#include "rows/kernels.hpp"
#include "rows/tiles.hpp"

namespace tilejit::kernels {
namespace {

class NormBackward {
 public:
  NormBackward(const BackwardPlan& plan, NormBackwardFlags has) : whole_plan_(plan), has_(has) {
    if (weight_gradient_) column_sums_.push_back({*weight_gradient_, alloc_partials("weight_partials"), true});
    if (bias_gradient_) column_sums_.push_back({*bias_gradient_, alloc_partials("bias_partials"), false});
    for (int sum = 0; plan_.iterations > 1 && sum < sum_count_; ++sum)
      stored_sums_.push_back(T::alloc_global({row_count_}, T::f32, "row_sums"));
  }

  /// The first of two passes, for rows that no cluster can hold.
  void trace_row_sums() const {
    if (stored_sums_.empty()) return;
    for (auto [rank, group] : T::Kernel(plan_.cluster, row_tiles_, kernel_options(plan_))) {
      const auto row = group * plan_.rows;
      const RowSums sums(plan_, sum_count_);
      for_each_piece(plan_, rank, 0,
                     [&](const T::Expr& column) { add_terms(load(row, column, false), load_weight(column), sums); });
      T::If(rank == 0, [&] {
        for (auto i : T::Parallel(plan_.rows)) {
          for (int sum = 0; sum < sum_count_; ++sum) stored_sums_[sum](row + i) = sums(sum, i);
        }
      });
    }
  }

  /// A block keeps to one piece of the columns, and so can sum their gradients in its registers.
  void trace_gradients() const {
    T::KernelOptions options = kernel_options(plan_);
    if (!stored_sums_.empty()) options.cluster = 1;
    for (auto [piece, group] : T::Kernel(iterations_of(plan_) * plan_.cluster, groups_, options)) {
      const auto column = piece * plan_.width();
      const auto weight = load_weight(column);
      std::vector<T::Tile> totals;
      for (const ColumnSum& sum : column_sums_) {
        totals.push_back(alloc_piece(plan_, sum.of_weight ? "weight_total" : "bias_total"));
        T::clear(totals.back());
      }

      const int stride = whole_plan_.groups;
      for (auto iteration : T::Pipelined(T::ceildiv(row_tiles_ - group, stride), {.num_stages = whole_plan_.stages})) {
        const Piece at = load((iteration * stride + group) * plan_.rows, column, whole_plan_.stages > 1);
        for (std::size_t k = 0; k < totals.size(); ++k) {
          for (auto [i, j] : T::Parallel(plan_.rows, plan_.width()))
            totals[k](i, j) += column_sums_[k].of_weight ? at.gradient(i, j) * at.normal(i, j) : at.gradient(i, j);
        }
        store_x_gradient(at, weight);
      }

      for (std::size_t k = 0; k < totals.size(); ++k) {
        const auto partial = T::alloc_fragment({plan_.width()}, T::f32, "partial");
        T::reduce_sum(totals[k], partial, {.dim = 0});
        T::copy(partial, column_sums_[k].partials(group, column));
      }
    }
  }

  /// Adds the groups' partial gradients in a fixed order.
  void trace_column_sums() const {
    if (column_sums_.empty()) return;
    constexpr int columns = 32, at_once = 256;
    const T::KernelOptions options{.threads = 256, .order = T::BlockOrder::linear, .early_start = true};
    const int count = static_cast<int>(column_sums_.size());
    for (auto [tile, which] : T::Kernel(T::ceildiv(length_, columns), count, options)) {
      const auto column = tile * columns;
      for (int k = 0; k < count; ++k) {
        T::If(which == k, [&] {
          const auto partials = T::alloc_fragment({at_once, columns}, T::f32, "partials");
          const auto total = T::alloc_fragment({columns}, T::f32, "total");
          T::clear(total);
          for (auto step : T::Serial(T::ceildiv(groups_, at_once))) {
            T::copy(column_sums_[k].partials(step * at_once, column), partials);
            T::reduce_sum(partials, total, {.dim = 0, .clear = false});
          }
          T::copy(total, column_sums_[k].gradient(column));
        });
      }
    }
  }

 private:
  struct ColumnSum {
    T::Tensor gradient;
    T::Buffer partials;
    bool of_weight;
  };

  /// What a block has loaded, in f32. Past the tensors' ends the gradient is 0.
  struct Piece {
    T::Expr row, column;
    bool is_prefetched;
    T::Tile normal, gradient, rstd;
  };

  T::Buffer alloc_partials(std::string_view name) const { return T::alloc_global({groups_, length_}, T::f32, name); }

  /// Only a copy to shared memory can be prefetched.
  static void fetch(const T::Element& origin, const T::Tile& target, bool is_prefetched) {
    if (!is_prefetched) return T::copy(origin, target);
    const auto ahead = T::alloc_shared(target.shape(), origin.dtype(), "ahead");
    T::copy(origin, ahead, {.tma = false});  // a box is too narrow for a row
    T::copy(ahead, target);
  }

  Piece load(const T::Expr& row, const T::Expr& column, bool is_prefetched) const {
    Piece at{row,
             column,
             is_prefetched,
             alloc_piece(plan_, "normal"),
             alloc_piece(plan_, "gradient"),
             alloc_per_row(plan_, "scale")};
    const auto centre = alloc_per_row(plan_, "centre");
    fetch(x_(row, column), at.normal, is_prefetched);
    fetch(out_gradient_(row, column), at.gradient, is_prefetched);
    fetch(rstd_(row), at.rstd, is_prefetched);
    mean_ ? fetch((*mean_)(row), centre, is_prefetched) : T::clear(centre);
    for (auto [i, j] : T::Parallel(plan_.rows, plan_.width()))
      at.normal(i, j) = (at.normal(i, j) - centre(i)) * at.rstd(i);
    return at;
  }

  T::Tile load_weight(const T::Expr& column) const {
    T::Tile tile = alloc_piece(plan_, "gain");
    for (auto [i, j] : T::Parallel(plan_.rows, plan_.width()))
      tile(i, j) = weight_ ? T::Expr((*weight_)(column + j)) : T::Expr(1);
    return tile;
  }

  void add_terms(const Piece& at, const T::Tile& weight, const RowSums& sums) const {
    sums.add([&](const T::Expr& i, const T::Expr& j) {
      const auto weighted = at.gradient(i, j) * weight(i, j);
      return std::vector{weighted * at.normal(i, j), weighted};
    });
  }

  void store_x_gradient(const Piece& at, const T::Tile& weight) const {
    const RowSums sums(plan_, sum_count_);
    if (stored_sums_.empty()) add_terms(at, weight, sums);
    for (int sum = 0; sum < std::ssize(stored_sums_); ++sum) {
      const auto stored = alloc_per_row(plan_, "stored");
      fetch(stored_sums_[sum](at.row), stored, at.is_prefetched);
      for (auto i : T::Parallel(plan_.rows)) sums(sum, i) = stored(i);
    }
    const auto per_column = one_over(length_);
    for (auto [i, j] : T::Parallel(plan_.rows, plan_.width())) {
      const auto rest = at.gradient(i, j) * weight(i, j) - at.normal(i, j) * (sums(0, i) * per_column);
      x_gradient_(at.row + i, at.column + j) = (mean_ ? rest - sums(1, i) * per_column : rest) * at.rstd(i);
    }
  }

  const BackwardPlan& whole_plan_;
  const RowPlan& plan_ = whole_plan_.row;
  const NormBackwardFlags has_;
  const int sum_count_ = has_.mean ? 2 : 1;

  const T::Expr row_count_ = rows_of(plan_), length_ = length_of(plan_);
  const T::Extents matrix_{row_count_, length_}, per_row_{row_count_}, per_column_{length_};
  const T::Buffer x_ = declare_x(plan_);
  const std::optional<T::Tensor> mean_ = tensor_if(has_.mean, "mean", per_row_, T::f32);
  const T::Tensor rstd_{"rstd", per_row_, T::f32};
  const T::Tensor out_gradient_{"out_gradient", matrix_, plan_.dtype}, x_gradient_{"x_gradient", matrix_, plan_.dtype};
  const std::optional<T::Tensor> weight_ = tensor_if(has_.weight, "weight", per_column_, plan_.weight_dtype);
  const std::optional<T::Tensor> weight_gradient_ =
      tensor_if(has_.weight_gradient, "weight_gradient", per_column_, plan_.weight_dtype);
  const std::optional<T::Tensor> bias_gradient_ =
      tensor_if(has_.bias_gradient, "bias_gradient", per_column_, plan_.weight_dtype);

  const T::Expr row_tiles_ = T::ceildiv(row_count_, plan_.rows);
  const T::Expr groups_ = T::min(row_tiles_, whole_plan_.groups);
  std::vector<ColumnSum> column_sums_;
  std::vector<T::Buffer> stored_sums_;
};

}  // namespace

void trace_norm_backward(const BackwardPlan& plan, NormBackwardFlags has) {
  const NormBackward backward(plan, has);
  backward.trace_row_sums();
  backward.trace_gradients();
  backward.trace_column_sums();
}

}  // namespace tilejit::kernels
