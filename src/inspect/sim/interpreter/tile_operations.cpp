#include "inspect/sim/interpreter/tile_operations.hpp"

#include <bit>

#include "base/math.hpp"
#include "inspect/sim/interpreter/window.hpp"

namespace tilejit::sim {
namespace {

/// A gemm's operand as `lines` rows along K, whichever way it is stored.
struct Factor {
  Window window;
  DType dtype;
  int lines;
  int depth;
  bool along_rows;  ///< K is the region's second dimension.
  bool tf32;

  /// Element [k][line], as `sum_type`.
  std::vector<Value> read(Frame& frame, DType sum_type) const {
    constexpr Bits tf32_mask = 0xffffe000;
    const std::vector<Value> stored = window.read(frame, dtype);
    std::vector<Value> values;
    values.reserve(stored.size());
    for (int k = 0; k < depth; ++k) {
      for (int line = 0; line < lines; ++line) {
        Value value = stored[along_rows ? line * depth + k : k * lines + line];
        if (tf32) value.bits &= tf32_mask;
        values.push_back(convert(value, dtype, sum_type));
      }
    }
    return values;
  }
};

Factor make_factor(const ir::Region& region, bool along_rows, bool tf32, Context& context) {
  const std::vector<int> shape = ir::shape_of(region);
  const DType dtype = region.buffer->dtype;
  return {Window(region, context),   dtype,      shape[along_rows ? 0 : 1],
          shape[along_rows ? 1 : 0], along_rows, tf32 && dtype == DType::f32};
}

/// c[m][n] += a[k][m] * b[k][n] for the rows of `c`, which are those of `a` from `first` on. `Word` holds the bits of a
/// `Number`.
template <class Number, class Word>
void multiply_add(std::span<const Value> a, std::size_t first, std::span<const Value> b, std::span<Value> c,
                  std::size_t columns) {
  const auto number = [](Value value) { return std::bit_cast<Number>(static_cast<Word>(value.bits)); };
  const std::size_t rows = c.size() / columns, depth = b.size() / columns, all_rows = a.size() / depth;
  std::vector<Number> right(b.size());
  std::ranges::transform(b, right.begin(), number);
  std::vector<Origin> column_origins(columns);
  for (std::size_t i = 0; i < b.size(); ++i)
    column_origins[i % columns] = merge(column_origins[i % columns], b[i].origin);

  std::vector<Number> sums(columns);
  for (std::size_t m = 0; m < rows; ++m) {
    const std::span<Value> row(&c[m * columns], columns);
    std::ranges::transform(row, sums.begin(), number);
    Origin row_origin = Origin::defined;
    for (std::size_t k = 0; k < depth; ++k) {
      const Number left = number(a[k * all_rows + first + m]);
      row_origin = merge(row_origin, a[k * all_rows + first + m].origin);
      for (std::size_t n = 0; n < columns; ++n) sums[n] += left * right[k * columns + n];
    }
    for (std::size_t n = 0; n < columns; ++n) {
      row[n] = {std::bit_cast<Word>(sums[n]), merge(row[n].origin, merge(row_origin, column_origins[n]))};
    }
  }
}

/// The runs of a row-major shape along one dimension, numbered in the row-major order of the other dimensions.
struct Lines {
  Lines(const std::vector<int>& shape, int dim)
      : length(shape[dim]), step(product({shape.begin() + dim + 1, shape.end()})), count(product(shape) / length) {}

  std::int64_t index(std::int64_t line, int position) const {
    return (line / step * length + position) * step + line % step;
  }

  int length;
  std::int64_t step;
  std::int64_t count;
};

Runner runner_for(const ir::Gemm& gemm, Context& context) {
  // Integer sums wrap, so a wider type gives the same low bits.
  const DType sum_type = is_float(gemm.c.buffer->dtype) ? arithmetic_type(gemm.c.buffer->dtype) : DType::u64;
  const auto accumulate = sum_type == DType::f32   ? multiply_add<float, std::uint32_t>
                          : sum_type == DType::f64 ? multiply_add<double, Bits>
                                                   : multiply_add<Bits, Bits>;
  return [a = make_factor(gemm.a, !gemm.transpose_a, gemm.tf32, context),
          b = make_factor(gemm.b, gemm.transpose_b, gemm.tf32, context), c = Window(gemm.c, context),
          clear = context.decision(gemm.clear, "clear_accum"), sum_type, accumulate,
          batch = static_cast<std::size_t>(gemm.batch)](Frame& frame) {
    std::vector<Value> sums = c.read(frame, sum_type);
    if (clear(frame) != 0) std::ranges::fill(sums, Value{});
    const std::vector<Value> left = a.read(frame, sum_type), right = b.read(frame, sum_type);
    const auto matrix = [&](auto& all, std::size_t index) {
      return std::span(all).subspan(all.size() / batch * index, all.size() / batch);
    };
    for (std::size_t index = 0; index < batch; ++index)
      accumulate(left, a.lines / batch * index, matrix(right, index), matrix(sums, index), b.lines);
    c.write(frame, sums, sum_type);
  };
}

Runner runner_for(const ir::Reduce& reduce, Context& context) {
  return [source = Window(reduce.source, context), target = Window(reduce.target, context),
          lines = Lines(ir::shape_of(reduce.source), reduce.dim), dtype = arithmetic_type(reduce.target.buffer->dtype),
          &reduce, &context, where = context.terms().where()](Frame& frame) {
    std::vector<Value> values = source.read(frame, dtype);
    if (reduce.absolute) {
      for (Value& value : values) value = combine(ir::Op::abs, dtype, value, value);
    }
    const auto fold_in = [&](std::vector<Value>& totals, const std::vector<Value>& more) {
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i] = combine(reduce.op, dtype, totals[i], more[i]);
    };
    std::vector<Value> results(lines.count);
    for (std::int64_t line = 0; line < lines.count; ++line) {
      const auto at = [&](int i) -> Value& { return values[lines.index(line, i)]; };
      // In pairs: one chain along a long row would round far worse than a GPU's threads do.
      for (int gap = 1; gap < lines.length; gap *= 2) {
        for (int i = 0; i + gap < lines.length; i += 2 * gap) at(i) = combine(reduce.op, dtype, at(i), at(i + gap));
      }
      results[line] = at(0);
    }
    if (reduce.cluster) {
      const Lockstep::Shares& shares = context.lockstep().gather(reduce, std::move(results), where);
      results = shares[0];
      for (std::size_t rank = 1; rank < shares.size(); ++rank) fold_in(results, shares[rank]);
    }
    if (!reduce.clear) fold_in(results, target.read(frame, dtype));
    target.write(frame, results, dtype);
  };
}

Runner runner_for(const ir::Scan& scan, Context& context) {
  return [source = Window(scan.source, context), target = Window(scan.target, context),
          lines = Lines(ir::shape_of(scan.source), scan.dim), dtype = arithmetic_type(scan.target.buffer->dtype),
          reverse = scan.reverse](Frame& frame) {
    std::vector<Value> values = source.read(frame, dtype);
    for (std::int64_t line = 0; line < lines.count; ++line) {
      const auto at = [&](int i) -> Value& { return values[lines.index(line, reverse ? lines.length - 1 - i : i)]; };
      for (int i = 1; i < lines.length; ++i) at(i) = combine(ir::Op::add, dtype, at(i - 1), at(i));
    }
    target.write(frame, values, dtype);
  };
}

}  // namespace

Runner compile(const ir::Copy& copy, Context& context) {
  return [source = Window(copy.source, context), target = Window(copy.target, context),
          pad = context.terms().compile(copy.pad), dtype = copy.target.buffer->dtype](Frame& frame) {
    target.write(frame, source.read(frame, dtype, pad(frame)), dtype);
  };
}

Runner compile_tile_operation(const ir::Stmt& stmt, Context& context) {
  Runner runner;
  ir::visit_tile_operation(stmt, [&](const auto& operation) { runner = runner_for(operation, context); });
  return runner;
}

}  // namespace tilejit::sim
