// Searches, reductions and scans, as `Parallel` loops on fragments. Layout inference finds the shuffles in them.
#include <bit>
#include <tilejit/lang/collectives.hpp>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/describe.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

using Regions = std::vector<ir::Region>;

/// `folded` has 1 in `dim`, which the target may lack.
void store_folded(const Operation& operation, ir::Region folded, int dim, const ir::Region& target) {
  folded.axes[dim].kept = ir::shape_of(target).size() == folded.axes.size();
  operation.copy(folded, target);
}

void search(std::string_view name, bool wants_largest, const Region& from, const Region& to_values,
            const Region& to_indices, SearchOptions options, Location where) {
  const Operation operation(name, where);
  const ir::Region source = operation.tile_region(Access::box(from));
  const int dim = operation.dimension(source, options.dim);
  const ir::Region values = operation.reduction_target(source, dim, Access::box(to_values));
  const ir::Region indices = operation.reduction_target(source, dim, Access::box(to_indices));
  const std::vector<int> shape = ir::shape_of(source);
  operation.check_holds_positions(indices, shape[dim]);

  const DType dtype = arithmetic_type(source.buffer->dtype);
  std::vector<int> results = shape;
  results[dim] = 1;
  const ir::Region held = operation.temporary(source.buffer->name + "_values", dtype, shape);
  const ir::Region best = operation.temporary("best", dtype, results),
                   first = operation.temporary("first", i32, results);
  const ir::Region matches = operation.temporary("matches", i32, shape);
  const ir::Op op = options.propagate_nan && is_float(dtype) ? (wants_largest ? ir::Op::max_nan : ir::Op::min_nan)
                                                             : (wants_largest ? ir::Op::max : ir::Op::min);
  operation.copy(source, held);
  operation.tracer.emit(ir::Reduce{op, held, best, dim}, where);
  operation.in_parallel(shape, [&](const Position& at) {
    const ir::Expr own = operation.read(held, at), wanted = operation.read(best, with_index(at, dim, ir::integer(0)));
    ir::Expr is_best = ir::equal(own, wanted);
    if (is_float(dtype)) is_best = ir::select(ir::equal(wanted, wanted), is_best, ir::negation(ir::equal(own, own)));
    operation.write(matches, at, ir::select(is_best, at[dim], ir::integer(shape[dim])));
  });
  operation.tracer.emit(ir::Reduce{ir::Op::min, matches, first, dim}, where);
  store_folded(operation, best, dim, values);
  store_folded(operation, first, dim, indices);
}

/// The state of a reduction or a scan: a fragment for each of the user's tiles.
class Combination {
 public:
  Combination(const Operation& operation, const std::vector<Region>& sources, const std::vector<Region>& targets,
              const TupleCombiner& combine, int dim)
      : operation_(operation), combine_(combine) {
    if (sources.empty() || sources.size() != targets.size() || !combine) {
      fail_at(operation.where, "{} needs a combiner, and a target for each of one or more sources.", operation.name);
    }
    for (const Region& source : sources) sources_.push_back(operation.tile_region(Access::box(source)));
    dim_ = operation.dimension(sources_.front(), dim);
    shape_ = ir::shape_of(sources_.front());
    for (std::size_t member = 0; member < sources.size(); ++member) {
      require_same_shape(sources_[member]);
      const DType dtype = arithmetic_type(Access::box(targets[member]).region.buffer->dtype);
      parts_.push_back(operation.temporary(sources_[member].buffer->name + "_part", dtype, shape_));
      operation.copy(sources_[member], parts_.back());
    }
  }

  /// Folds four neighbours, which one thread usually holds, and then the upper half onto the lower until one is left.
  void reduce_into(const std::vector<Region>& targets) {
    for (int round = 0; round < 2 && shape_[dim_] % 2 == 0; ++round) {
      shape_[dim_] /= 2;
      advance([](const ir::Expr& index) { return Step{ir::boolean(true), index * 2 + 1, index * 2}; });
    }
    for (int extent = shape_[dim_]; extent > 1; extent = shape_[dim_]) {
      const int half = shape_[dim_] = static_cast<int>(std::bit_ceil(unsigned(extent))) / 2;
      advance([&](const ir::Expr& index) {
        return Step{ir::simplify(ir::less(index + half, ir::integer(extent))),
                    ir::simplify(ir::minimum(index + half, ir::integer(extent - 1)))};
      });
    }
    for (std::size_t member = 0; member < targets.size(); ++member)
      store_folded(operation_, parts_[member], dim_,
                   operation_.reduction_target(sources_[member], dim_, Access::box(targets[member])));
  }

  void scan_into(const std::vector<Region>& targets, bool reverse) {
    for (int span = 1; span < shape_[dim_]; span *= 2) {
      advance([&](const ir::Expr& index) {
        const ir::ScanStep step(index, shape_[dim_], span, reverse);
        return Step{step.takes, step.partner};
      });
    }
    for (std::size_t member = 0; member < targets.size(); ++member) {
      const ir::Region target = operation_.tile_region(Access::box(targets[member]));
      require_same_shape(target);
      operation_.copy(parts_[member], target);
    }
  }

 private:
  struct Step {
    ir::Expr takes;
    ir::Expr partner;
    ir::Expr own;  ///< If it isn't the index itself.
  };

  void require_same_shape(const ir::Region& region) const {
    if (ir::shape_of(region) == ir::shape_of(sources_.front())) return;
    fail_at(operation_.where, "{}: {} but {}; the shapes must match.", operation_.name,
            describe_shape(sources_.front()), describe_shape(region));
  }

  Values values_at(const Position& at) const {
    Values values;
    for (const ir::Region& part : parts_) values.push_back(Access::expr(operation_.read(part, at)));
    return values;
  }

  void advance(const std::function<Step(const ir::Expr& index)>& step_of) {
    Regions next;
    for (const ir::Region& part : parts_)
      next.push_back(operation_.temporary(part.buffer->name, part.buffer->dtype, shape_));
    operation_.in_parallel(shape_, [&](const Position& at) {
      const Step step = step_of(at[dim_]);
      const Values own = values_at(step.own ? with_index(at, dim_, step.own) : at),
                   combined = combine_(values_at(with_index(at, dim_, step.partner)), own);
      if (combined.size() != own.size()) {
        fail_at(operation_.where, "{}: the combiner gives {} values for {} tiles.", operation_.name, combined.size(),
                own.size());
      }
      for (std::size_t member = 0; member < own.size(); ++member) {
        const ir::Expr value = to_type(next[member].buffer->dtype, term_of(combined[member], operation_.where));
        operation_.write(next[member], at, ir::select(step.takes, value, term_of(own[member]).node));
      }
    });
    parts_ = std::move(next);
  }

  const Operation& operation_;
  const TupleCombiner& combine_;
  Regions sources_;
  Regions parts_;
  std::vector<int> shape_;
  int dim_ = 0;
};

TupleCombiner on_tuples(const Combiner& combine) {
  if (!combine) return {};
  return [&combine](const Values& a, const Values& b) { return Values{combine(a[0], b[0])}; };
}

}  // namespace

void reduce_argmax(const Region& source, const Region& values, const Region& indices, SearchOptions options,
                   Location where) {
  search("reduce_argmax", true, source, values, indices, options, where);
}

void reduce_argmin(const Region& source, const Region& values, const Region& indices, SearchOptions options,
                   Location where) {
  search("reduce_argmin", false, source, values, indices, options, where);
}

void reduce(const Region& source, const Region& target, const Combiner& combine, FoldOptions options, Location where) {
  reduce(std::vector{source}, std::vector{target}, on_tuples(combine), options, where);
}

void reduce(const std::vector<Region>& sources, const std::vector<Region>& targets, const TupleCombiner& combine,
            FoldOptions options, Location where) {
  Combination(Operation("reduce", where), sources, targets, combine, options.dim).reduce_into(targets);
}

void scan(const Region& source, const Region& target, const Combiner& combine, ScanOptions options, Location where) {
  scan(std::vector{source}, std::vector{target}, on_tuples(combine), options, where);
}

void scan(const std::vector<Region>& sources, const std::vector<Region>& targets, const TupleCombiner& combine,
          ScanOptions options, Location where) {
  Combination(Operation("scan", where), sources, targets, combine, options.dim).scan_into(targets, options.reverse);
}

}  // namespace tilejit::lang
