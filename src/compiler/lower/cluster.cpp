#include "compiler/lower/cluster.hpp"

#include <numeric>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/lower/addressing.hpp"
#include "compiler/lower/runs.hpp"

namespace tilejit::lower {

using namespace ir;

std::vector<ClusterReduce> cluster_reductions(const Block& body) {
  std::vector<ClusterReduce> found;
  for_each_operation(body, [&](const Stmt& stmt) {
    const auto* reduce = stmt.as<ClusterReduce>();
    if (reduce && std::ranges::count(found, reduce->inbox, &ClusterReduce::inbox) == 0) found.push_back(*reduce);
  });
  return found;
}

void initialise_inbox(Context& context, const ClusterReduce& reduce) {
  context.repeat("half", ClusterReduce::halves, [&](const Expr& half) {
    context.emit(thread::MbarrierInit{address_of(context, reduce.barriers, {half}), 1});
  });
}

// A block that sends round r + 2 has received round r + 1, which its peers sent once they had read round r. So two
// halves are enough, and nobody waits for the inbox to be free.
void lower_cluster_reduce(Context& context, const ClusterReduce& reduce) {
  context.comment(fmt::format("reduce {} across the cluster", reduce.values->name));
  const layout::FragmentLayout& layout = context.fragment_layout(reduce.values);
  const int blocks = context.schedule().kernel.cluster;
  const int elements = static_cast<int>(product(layout.shape));
  const DType dtype = reduce.values->dtype;
  const thread::Registers counter{context.registers(reduce.round), integer(0)};
  const Var round = make_index("exchange", 2 * ClusterReduce::halves);
  context.emit(thread::Let{round, load(counter.array, {counter.index})});
  context.emit(thread::Assign{counter, simplify((ref(round) + 1) % (2 * ClusterReduce::halves))});
  const Expr half = ref(round) % ClusterReduce::halves;
  const thread::Address barrier = address_of(context, reduce.barriers, {half});

  const auto for_each_value = [&](const auto& body) {
    for_each_step(context, layout, std::vector(layout.shape.size(), true), [&](const Step& step) {
      Expr place = half;
      for (int dim = 0; dim < count_of(layout.shape); ++dim) place = place * layout.shape[dim] + step.position[dim];
      const thread::Registers value{context.registers(reduce.values), number_of(layout.registers, step.offset)};
      context.when(step.is_inside, [&] { body(value, simplify(place * blocks)); });
    });
  };

  context.when(is_zero(context.thread()), [&] {
    context.emit(thread::MbarrierArrive{barrier, elements * blocks * size_of(dtype)});
  });
  context.when(is_first_replica(context, layout), [&] {
    for_each_value([&](const thread::Registers& value, const Expr& first) {
      const thread::Address own =
          address_of(context, reduce.inbox, {first + ref(context.schedule().block_index) % blocks});
      context.repeat("peer", blocks, [&](const Expr& peer) {
        context.emit(thread::RemoteWrite{own, load(value.array, {value.index}), barrier, peer});
      });
    });
  });
  context.emit(thread::MbarrierWait{barrier, simplify(ref(round) / ClusterReduce::halves)});
  for_each_value([&](const thread::Registers& value, const Expr& first) {
    const Buffer parts = context.declare("parts", dtype, blocks);
    read_run(context, {reduce.inbox, {first}, blocks, std::gcd(blocks, 16 / size_of(dtype))}, {parts, integer(0)});
    Expr folded = load(parts, {integer(0)});
    for (int peer = 1; peer < blocks; ++peer) folded = ir::apply(reduce.op, {folded, load(parts, {integer(peer)})});
    context.emit(thread::Assign{value, folded});
  });
}

}  // namespace tilejit::lower
