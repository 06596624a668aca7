#include "compiler/analysis/ownership.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/operations.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

/// The bits in which every thread's lane differs from the one that it reads, if they are the same for all.
std::optional<int> common_mask(const std::vector<int>& lanes) {
  std::optional<int> mask;
  for (int thread = 0; thread < count_of(lanes); ++thread) {
    if (lanes[thread] < 0) continue;
    const int own = lanes[thread] ^ thread % layout::warp_size;
    if (mask.value_or(own) != own) return std::nullopt;
    mask = own;
  }
  return mask;
}

Expr holding_lane(Context& context, const Parallel& loop, const Expr& read, int step) {
  const layout::FragmentLayout &steps = loop.layout.value(), &held = context.fragment_layout(read->buffer);
  const int rank = count_of(loop.vars);
  const std::vector<Expr> first = coordinates_of(steps.threads, context.thread(), rank);
  const std::vector<int> offset = layout::coordinates_of(steps.registers, step, rank);
  std::vector<Expr> element = read->operands;
  for (Expr& index : element) {
    for (int dim = 0; dim < rank; ++dim) index = substitute(index, loop.vars[dim], first[dim] + offset[dim]);
  }
  const Expr first_replica = number_of(held.threads, coordinates_of(held.threads, context.thread(), count_of(element)));
  return simplify((number_of(held.threads, element) + context.thread() - first_replica) % layout::warp_size);
}

}  // namespace

void lower_shuffles(Context& context, const Parallel& loop) {
  const Store& store = *loop.body.front().as<Store>();
  const Expr& read = store.value;
  const DType dtype = read->dtype, bits = size_of(dtype) == 1 ? DType::u8 : DType::u16;
  const bool is_narrow = size_of(dtype) < 4;
  const auto plan = passes::plan_shuffles({read->buffer, read->operands}, loop, context.fragment_layout(read->buffer));

  std::map<std::pair<int, std::vector<int>>, Expr> fetched;
  for (int step = 0; step < count_of(plan.value()); ++step) {
    const auto& [source, lanes] = (*plan)[step];
    if (source < 0) continue;
    Expr& value = fetched[{source, lanes}];
    if (!value) {
      value = load(context.registers(read->buffer), {integer(source)});
      if (const std::optional<int> mask = common_mask(lanes); mask != 0) {
        const Expr sent = is_narrow ? cast(DType::u32, reinterpret(bits, value)) : value;
        const Var other = make_var("other", sent->dtype);
        context.emit(
            thread::Shuffle{other, sent, mask.value_or(0), mask ? nullptr : holding_lane(context, loop, read, step)});
        value = is_narrow ? reinterpret(dtype, cast(bits, ref(other))) : ref(other);
      }
    }
    context.emit(thread::Assign{{context.registers(store.buffer), integer(step)}, value});
  }
}

}  // namespace tilejit::lower
