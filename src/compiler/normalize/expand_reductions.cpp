#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/passes.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

Buffer as_fragment(const Region& region, const Location& where, Block& out) {
  const Buffer& buffer = region.buffer;
  if (buffer->space == Space::fragment && is_whole(region) && shape_of(region) == tile_shape(buffer)) return buffer;
  Buffer values = make_buffer(buffer->name + "_values", buffer->dtype, Space::fragment, shape_of(region), where);
  out.emplace_back(plain_copy(region, whole(values)), where);
  return values;
}

ClusterReduce across_cluster(Op op, const Buffer& values, const Schedule& schedule, const Location& where) {
  if (!schedule.target.has_clusters()) {
    fail_at(where, "a reduction across a cluster needs sm_90 or later, and this is {}. Use a cluster of 1 there.",
            schedule.target.name);
  }
  const int places = ClusterReduce::halves * static_cast<int>(product(tile_shape(values))) * schedule.kernel.cluster;
  return {op, values, make_buffer(values->name + "_inbox", values->dtype, Space::shared, {places}, where),
          make_buffer(values->name + "_barriers", DType::u64, Space::shared, {ClusterReduce::halves}, where),
          make_buffer(values->name + "_round", DType::i32, Space::local, {}, where)};
}

void expand_reduce(const Reduce& reduce, const Schedule& schedule, const Location& where, Block& out) {
  const Buffer source = as_fragment(reduce.source, where, out);
  const DType dtype = arithmetic_type(reduce.target.buffer->dtype);
  std::vector<int> shape = tile_shape(source);
  shape[reduce.dim] = 1;
  const Buffer folded = make_buffer(source->name + "_folded", dtype, Space::fragment, shape, where);
  out.emplace_back(FragmentReduce{reduce.op, source, folded, reduce.dim, reduce.absolute}, where);
  if (reduce.cluster && schedule.kernel.cluster > 1)
    out.emplace_back(across_cluster(reduce.op, folded, schedule, where), where);

  const auto merge = [&](const Position& at) {
    Position in_folded = at;
    if (at.size() < shape.size()) in_folded.insert(in_folded.begin() + reduce.dim, integer(0));
    const Expr value = load(folded, in_folded);
    return reduce.clear ? value : ir::apply(reduce.op, {cast(dtype, element(reduce.target, at)), value});
  };
  out.emplace_back(assign_each("", reduce.target, where, merge), where);
}

void expand_scan(const Scan& scan, const Location& where, Block& out) {
  const DType dtype = arithmetic_type(scan.target.buffer->dtype);
  const std::vector<int> shape = shape_of(scan.source);
  const auto make_sums = [&] { return whole(make_buffer("sums", dtype, Space::fragment, shape, where)); };
  Region sums = make_sums(), next = make_sums();
  out.emplace_back(plain_copy(scan.source, sums), where);
  for (int span = 1; span < shape[scan.dim]; span *= 2) {
    const auto add_partner = [&](const Position& at) {
      const ScanStep step(at[scan.dim], shape[scan.dim], span, scan.reverse);
      Position partner = at;
      partner[scan.dim] = step.partner;
      return select(step.takes, element(sums, at) + element(sums, partner), element(sums, at));
    };
    out.emplace_back(assign_each("cumsum", next, where, add_partner), where);
    std::swap(sums, next);
  }
  out.emplace_back(plain_copy(sums, scan.target), where);
}

}  // namespace

Schedule expand_reductions(Schedule schedule) {
  schedule.kernel.body = expand_stmts(schedule.kernel.body, [&](const Stmt& stmt, Block& out) {
    const Overloaded expand{[&](const Gemm& /*gemm*/) { internal_error("select_gemms left a gemm"); },
                            [&](const Reduce& reduce) { expand_reduce(reduce, schedule, stmt.where(), out); },
                            [&](const Scan& scan) { expand_scan(scan, stmt.where(), out); }};
    if (!visit_tile_operation(stmt, expand)) out.push_back(stmt);
  });
  return schedule;
}

}  // namespace tilejit::passes
