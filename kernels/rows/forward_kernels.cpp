// Each kernel goes over a block's pieces twice: for the statistics, and for the results.
#include <algorithm>
#include <limits>
#include <numeric>

#include "rows/coefficients.hpp"
#include "rows/kernels.hpp"
#include "rows/quantized_rows.hpp"
#include "rows/shrunk_rows.hpp"

namespace tilejit::kernels {
namespace {

/// The column at which the pieces of this row start: 0, or just before.
T::Expr first_column(const RowPlan& plan, const T::Expr& row) {
  if (plan.boundary == 1) return 0;
  const int unit = std::gcd(plan.length, plan.vector), period = plan.boundary / unit;
  return T::floormod(T::floormod(row, period) * (plan.length / unit % period), period) * -unit;
}

/// `value` at a column within the row, and `otherwise` beyond its ends.
T::Expr within_row(const RowPlan& plan, const T::Expr& column, const T::Expr& value, const T::Expr& otherwise) {
  if (plan.boundary > 1) return T::select(column >= 0 && column < plan.length, value, otherwise);
  return plan.overhangs() ? T::select(column < length_of(plan), value, otherwise) : value;
}

/// A block's piece of its rows, in f32, and the place where it is kept from one use to the next.
class Piece {
 public:
  explicit Piece(const RowPlan& plan) : plan_(plan), values_(alloc_piece(plan, "values")) {
    if (plan.in_shared) kept_.emplace(T::alloc_shared({plan.rows, plan.width()}, plan.dtype, "kept"));
  }

  const T::Tile& values() const { return values_; }

  void load(const T::Element& origin) const {
    if (plan_.is_widened()) return load_widened(origin, [](const T::Tile& /*loaded*/) {});
    if (!kept_ || !plan_.copies_ahead()) {
      T::copy(origin, values_);
      return keep();
    }
    T::copy(origin, *kept_, {.tma = false});  // a box is too narrow for a row
    T::copy(*kept_, values_);
  }

  /// For a widened plan. `mend` may change what is kept.
  void load_widened(const T::Element& origin, const std::function<void(const T::Tile&)>& mend) const {
    // A fragment lends the loads its vectors. Nothing converts them, so all are in flight together.
    const T::Tile loaded = alloc_piece(plan_, "loaded", plan_.dtype);
    T::copy(origin, loaded);
    mend(loaded);
    T::copy(loaded, kept_.value());
    T::copy(kept_.value(), values_);
  }

  /// Keeps the values, which the dtype must hold exactly, in the place of what was loaded.
  void keep() const {
    if (kept_) T::copy(values_, *kept_);
  }

  bool stays_in_registers() const { return !kept_ && plan_.iterations == 1; }

  /// Brings back what was kept; in two passes, from `origin`.
  void reload(const T::Element& origin) const {
    if (!stays_in_registers()) T::copy(kept_ ? T::Region(*kept_) : T::Region(origin), values_);
  }

  using Coefficient = std::function<T::Expr(std::size_t number)>;
  /// Takes a value of the piece, its row in the piece, and what gives its coefficients by their numbers.
  using Result = std::function<T::Expr(const T::Expr& value, const T::Expr& i, const Coefficient& coefficient)>;

  /// Brings back the piece at this row and column of `in`, and gives what it results in: 0 past the row's end.
  T::Tile results(const T::Buffer& in, const T::Expr& row, const T::Expr& column, const Coefficients& coefficients,
                  const Result& result) const {
    reload(in(row, column));
    T::Tile tile = alloc_piece(plan_, "results");
    const Coefficients::Reader read = coefficients.at(0, column);
    for (auto [i, j] : T::Parallel(plan_.rows, plan_.width())) {
      tile(i, j) =
          within_row(plan_, column + j,
                     result(values_(i, j), i, [&, i = i, j = j](std::size_t number) { return read(number, i, j); }), 0);
    }
    return tile;
  }

  /// Brings back the piece at this row and column of `in`, and writes what it results in to `out`.
  void finish(const T::Buffer& in, const T::Tensor& out, const T::Expr& row, const T::Expr& column,
              const Coefficients& coefficients, const Result& result,
              const Coefficients::Reader& loaded_early = nullptr) const {
    const auto store = [&](const T::Tile& tile, int width, const T::Expr& first, const Coefficients::Reader& read) {
      for (auto [i, j] : T::Parallel(plan_.rows, width)) {
        out(row + i, first + j) =
            result(tile(i, j), i, [&, i = i, j = j](std::size_t number) { return read(number, i, j); });
      }
    };
    const T::Expr start = first_column(plan_, row);
    if (!plan_.is_widened()) {
      reload(in(row, column));
      return store(values_, plan_.width(), column, loaded_early ? loaded_early : coefficients.at(start, column));
    }
    // Stores that may straddle an end branch, and no load moves up past that. So each step loads the next one's
    // coefficients itself. Loading further ahead takes registers that cost an SM a block.
    RowPlan narrow = plan_;
    narrow.steps = 1;
    const int width = narrow.width();
    const T::Tile some = alloc_piece(narrow, "some");
    Coefficients::Reader next = coefficients.load(narrow, start, column);
    for (int first = 0; first < plan_.width(); first += width) {
      const Coefficients::Reader loaded = next;
      if (first + width < plan_.width()) next = coefficients.load(narrow, start, column + (first + width));
      T::copy(kept_.value()(T::all, T::slice(first, width)), some);
      store(some, width, column + first, loaded);
    }
  }

 private:
  const RowPlan& plan_;
  T::Tile values_;
  std::optional<T::Tile> kept_;
};

/// Of a positive number. A division would call a subroutine, around which ptxas spends twice the registers.
T::Expr reciprocal(const T::Expr& value) {
  const auto root = T::rsqrt(value), estimate = root * root;
  return estimate + estimate * (1 - value * estimate);
}

/// Every block of a cluster has the same values, so the first one stores them.
void store_per_row(const T::Tile& values, const std::optional<T::Tensor>& target, const T::Expr& rank,
                   const T::Expr& first_row) {
  if (target) T::If(rank == 0, [&] { T::copy(values, (*target)(first_row)); });
}

}  // namespace

void trace_rms_norm(const RowPlan& plan, RmsNormFlags has) {
  const auto M = rows_of(plan), N = length_of(plan);
  const T::Buffer x = declare_x(plan);
  const T::Tensor out("out", {M, N}, has.out.scaling == OutScaling::none ? plan.dtype : has.out.dtype);
  const auto weight = tensor_if(has.weight, "weight", {N}, plan.weight_dtype);
  const auto addend = tensor_if(has.residual, "addend", {M, N}, plan.dtype, {.exclusive = false});
  const auto sum = tensor_if(has.residual, "sum", {M, N}, plan.dtype, {.in_place = true});  // `out` may overwrite it
  const auto rstd = tensor_if(has.rstd, "rstd", {M}, T::f32);
  const auto out_scale = declare_out_scale(plan, has.out, M);
  const T::Scalar eps("eps", T::f32);
  RmsRows rows{M, sum ? *sum : x, out, weight, eps, rstd, has.out, out_scale};
  if (addend && sum) {
    rows.make_piece = [&](const T::Tile& values, const T::Expr& row, const T::Expr& column) {
      for (auto [i, j] : T::Parallel(plan.rows, plan.width()))
        values(i, j) = T::cast(plan.dtype, x(row + i, column + j) + (*addend)(row + i, column + j));
      T::copy(values, (*sum)(row, column));
    };
  }
  rows.normalize(plan);
}

void RmsRows::normalize(const RowPlan& plan) const {
  const auto N = length_of(plan);
  const Coefficients coefficients(plan, {weight});
  for (auto [rank, group] :
       T::Kernel(plan.cluster, T::ceildiv(count, plan.rows), kernel_options(plan, weight.has_value()))) {
    const auto row = group * plan.rows, start = first_column(plan, row);
    const Piece piece(plan);
    const T::Tile& values = piece.values();
    const RowSums squares(plan, 1);
    const Coefficients::Reader early_weight = loads_weight_first ? coefficients.load(plan, start, start) : nullptr;
    for_each_piece(plan, rank, start, [&](const T::Expr& column) {
      if (make_piece) {
        make_piece(values, row, column);
        piece.keep();
      } else {
        piece.load(x(row, column));
      }
      squares.add([&](const T::Expr& i, const T::Expr& j) { return std::vector{values(i, j) * values(i, j)}; });
    });

    const auto scale = alloc_per_row(plan, "scale");
    for (auto i : T::Parallel(plan.rows)) scale(i) = T::rsqrt(squares(0, i) * one_over(N) + eps);
    if (plan.dtype != T::f16) {
      const ShrunkRows shrunk(plan, x, row, rank, start);
      shrunk.if_overflowed(squares, 0, [&] {
        const RowSums small = shrunk.sum(1, [](const T::Expr& value, auto&&...) { return std::vector{value * value}; });
        for (auto i : T::Parallel(plan.rows)) {
          const T::Expr shrink = shrunk.shrink(i);
          scale(i) =
              T::select(shrink < 1, T::rsqrt(small(0, i) * one_over(N) + eps * shrink * shrink) * shrink, scale(i));
        }
      });
    }
    const auto normalized = [&](const T::Expr& value, const T::Expr& i, const Piece::Coefficient& coefficient) {
      const auto normal = value * scale(i);
      return weight ? normal * coefficient(0) : normal;
    };
    if (out_scale) {
      QuantizedRows{plan, format, out, *out_scale, row, rank}.store(
          [&](const T::Expr& column) { return piece.results(x, row, column, coefficients, normalized); });
    } else {
      for_each_piece(plan, rank, start, [&](const T::Expr& column) {
        piece.finish(x, out, row, column, coefficients, normalized, early_weight);
      });
    }
    store_per_row(scale, rstd, rank, row);
  }
}

// Sums are taken around a first estimate of the mean, so that a large mean cancels before anything is squared.
void trace_layer_norm(const RowPlan& plan, LayerNormFlags has) {
  const auto M = rows_of(plan), N = length_of(plan);
  const T::Buffer x = declare_x(plan);
  const T::Tensor out("out", {M, N}, plan.dtype);
  const auto weight = tensor_if(has.weight, "weight", {N}, plan.weight_dtype);
  const auto bias = tensor_if(has.bias, "bias", {N}, plan.weight_dtype);
  const auto mean = tensor_if(has.mean, "mean", {M}, T::f32), rstd = tensor_if(has.rstd, "rstd", {M}, T::f32);
  const T::Scalar eps("eps", T::f32);
  const auto per_column = one_over(N);
  const auto per_held_column = one_over(T::min(N, plan.cluster * plan.width()));
  const Coefficients coefficients(plan, {weight, bias});

  for (auto [rank, group] : T::Kernel(plan.cluster, T::ceildiv(M, plan.rows), kernel_options(plan, weight || bias))) {
    const auto row = group * plan.rows, start = first_column(plan, row);
    const Piece piece(plan);
    const T::Tile& values = piece.values();
    const auto centre = alloc_per_row(plan, "centre"), scale = alloc_per_row(plan, "scale");
    piece.load(x(row, start + rank * plan.width()));
    T::reduce_sum(values, centre, {.cluster = plan.cluster > 1});
    for (auto i : T::Parallel(plan.rows)) centre(i) *= per_held_column;

    const auto moments_around = [&](const T::Expr& value, const T::Expr& middle, const T::Expr& column) {
      const auto offset = within_row(plan, column, value - middle, 0);
      return std::vector{offset, offset * offset};
    };
    const auto variance_of = [&](const RowSums& moments, const T::Expr& i) {
      const auto error = moments(0, i) * per_column;
      return T::max(T::fma(-error, error, moments(1, i) * per_column), 0, {.propagate_nan = true});
    };
    const RowSums moments(plan, 2);
    for_each_piece(plan, rank, start, [&](const T::Expr& column) {
      piece.reload(x(row, column));
      moments.add(
          [&](const T::Expr& i, const T::Expr& j) { return moments_around(values(i, j), centre(i), column + j); });
    });
    for (auto i : T::Parallel(plan.rows)) {
      scale(i) = T::rsqrt(variance_of(moments, i) + eps);
      centre(i) += moments(0, i) * per_column;
    }

    if (plan.dtype != T::f16) {
      const ShrunkRows shrunk(plan, x, row, rank, start);
      shrunk.if_overflowed(moments, 1, [&] {
        const RowSums total = shrunk.sum(1, [](const T::Expr& value, auto&&...) { return std::vector{value}; });
        const auto middle = alloc_per_row(plan, "middle");
        for (auto i : T::Parallel(plan.rows)) middle(i) = total(0, i) * per_column;
        const RowSums small = shrunk.sum(2, [&](const T::Expr& value, const T::Expr& i, const T::Expr& column) {
          return moments_around(value, middle(i), column);
        });
        for (auto i : T::Parallel(plan.rows)) {
          T::If(shrunk.shrink(i) < 1, [&] {
            const auto variance = variance_of(small, i);
            centre(i) = (middle(i) + small(0, i) * per_column) * (1 / shrinking);
            scale(i) =
                T::select(variance == 0, T::rsqrt(eps), T::rsqrt(variance + eps * shrinking * shrinking) * shrinking);
          });
        }
      });
    }

    for_each_piece(plan, rank, start, [&](const T::Expr& column) {
      piece.finish(x, out, row, column, coefficients,
                   [&](const T::Expr& value, const T::Expr& i, const Piece::Coefficient& coefficient) {
                     const auto normal = (value - centre(i)) * scale(i);
                     const auto weighted = weight ? normal * coefficient(0) : normal;
                     return bias ? weighted + coefficient(1) : weighted;
                   });
    });
    store_per_row(centre, mean, rank, row);
    store_per_row(scale, rstd, rank, row);
  }
}

void trace_softmax(const RowPlan& plan) {
  const auto M = T::dynamic("rows");
  const T::Tensor x("x", {M, length_of(plan)}, plan.dtype), out("out", {M, length_of(plan)}, plan.dtype);

  for (auto [rank, group] : T::Kernel(plan.cluster, T::ceildiv(M, plan.rows), kernel_options(plan))) {
    const auto row = group * plan.rows, start = first_column(plan, row);
    const Piece piece(plan);
    const T::Tile& values = piece.values();
    const auto top = alloc_per_row(plan, "top"), factor = alloc_per_row(plan, "factor");
    const auto exponential = [&](const T::Expr& value, const T::Expr& i) { return T::fast_exp(value - top(i)); };

    const RowSums total(plan, 1);
    T::fill(top, std::numeric_limits<float>::lowest());  // finite, so that -inf less the top is no NaN
    for_each_piece(plan, rank, start, [&](const T::Expr& column) {
      const auto mask = [&](const T::Tile& tile) {
        if (!plan.overhangs()) return;
        for (auto [i, j] : T::Parallel(plan.rows, plan.width()))
          tile(i, j) = within_row(plan, column + j, tile(i, j), -T::infinity(plan.dtype));
      };
      if (plan.is_widened()) {
        piece.load_widened(x(row, column), [&](const T::Tile& loaded) {
          T::If(column < 0 || column > plan.length - plan.width(), [&] { mask(loaded); });
        });
      } else {
        piece.load(x(row, column));
        mask(values);
      }
      T::copy(top, factor);
      T::reduce_max(values, top, {.clear = false, .cluster = plan.cluster > 1});
      if (plan.iterations > 1) {
        for (auto i : T::Parallel(plan.rows)) total(0, i) *= T::fast_exp(factor(i) - top(i));
      }
      if (plan.in_shared) {
        piece.reload(x(row, column));
        if (!plan.is_widened()) mask(values);
      }
      for (auto [i, j] : T::Parallel(plan.rows, plan.width())) values(i, j) = exponential(values(i, j), i);
      total.add([&](const T::Expr& i, const T::Expr& j) { return std::vector<T::Expr>{values(i, j)}; });
    });

    // The top's own term makes the total at least 1, unless all is -inf.
    for (auto i : T::Parallel(plan.rows)) factor(i) = reciprocal(T::max(total(0, i), 1, {.propagate_nan = true}));
    for_each_piece(plan, rank, start, [&](const T::Expr& column) {
      piece.finish(x, out, row, column, Coefficients(plan, {}),
                   [&](const T::Expr& value, const T::Expr& i, const Piece::Coefficient& /*none*/) {
                     return (piece.stays_in_registers() ? value : exponential(value, i)) * factor(i);
                   });
    });
  }
}

}  // namespace tilejit::kernels
