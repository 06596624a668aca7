// The statements that give a kernel its results.
#include <fmt/format.h>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::statements() {
  const auto store_product = [&] { store(accumulated(any_wish(matrix_shape()), true)); };
  const auto store_tile = [&] { store(produce(any_wish(any_shape()))); };
  const auto store_input = [&] {
    const Wish wish = any_wish(any_shape());
    store(input(wish.shape, wish.dtype, small));
  };
  const auto store_earlier_result = [&] {
    const Window global = choose_.pick(finished_);
    Shape shape = any_shape();
    shape.resize(std::min(shape.size(), global.axes.size()));
    const Wish wish{shape, global.dtype(), choose_.pick({Space::shared, Space::fragment})};
    store(copied(input(shape, wish.dtype, unbounded), wish));
  };
  const auto revisit = [&] {
    const Window tile = choose_.pick(tiles_);
    if (choose_.one_in(2)) under_control([&] { modify(tile); });
    store(any_part_of(tile));
  };
  const bool may_wait = !persistent_ && options_.cluster == 1 && options_.order != T::BlockOrder::grouped;
  choose_.repeat(nesting_ == 0 ? 3 : 2, [&] {
    fuel_ = nesting_ == 0 ? choose_.between(1, 5) : fuel_ - 1;
    choose_.one_of({{8, store_tile},
                    {options_.cluster > 1 || options_.teams > 1 ? 30 : 10, store_product},
                    {nesting_ <= 1 && fuel_ > 0 ? 6 : 0, [&] { --fuel_, chain_products(); }},
                    {nesting_ <= 1 && threads_ % 128 == 0 ? threads_ / 128 * 10 : 0, [&] { interleave_products(); }},
                    {tiles_.empty() ? 0 : 10, revisit},
                    {3, [&] { store_computed(); }},
                    {1, store_input},
                    {3, [&] { rank_or_fold(); }},
                    {finished_.empty() ? 0 : 20, store_earlier_result},
                    {5, [&] { update_in_place(); }},
                    {2, [&] { compute_with_extremes(); }},
                    {2, [&] { sum_non_finite(); }},
                    {1, [&] { sum_cancelling(); }},
                    {2, [&] { update_atomically(); }},
                    {3, [&] { add_to_tensor(); }},
                    {1, [&] { exchange_atomically(); }},
                    {nesting_ == 0 ? 2 : 0, [&] { fill_workspace(); }},
                    {may_wait && nesting_ == 0 ? 6 : 0, [&] { hand_on(); }},
                    {fuel_ > 0 ? 1 : 0, [&] { carry_variable(); }},
                    {fuel_ > 0 ? 5 : 0, [&] { under_control([&] { statements(); }); }}});
  });
}

void Generator::store(const Window& source) {
  const Shape shape = source.shape();
  const DType dtype = choose_.one_in(2) ? any_dtype() : source.dtype();
  const Window target = output(shape, dtype).with_bound(unbounded);
  const auto through_tile = [&] {
    return copied(source, {shape, dtype, choose_.pick({Space::shared, Space::fragment})});
  };
  const Window last = choose_.one_of<Window>({{4, [&] { return source; }}, {1, through_tile}});
  copy(last, maybe_ending_early(target));
  written_.push_back(whole_of(target));
  // A block may come back to what it wrote.
  choose_.one_of({{20, [] {}},
                  {1, [&] { copied(target, any_wish(shape)); }},
                  {fuel_ > 0 ? 2 : 0, [&] { --fuel_, under_control([&] { modify(target); }); }}});
}

void Generator::store_computed() {
  const Wish wish = any_wish(any_shape());
  const Window target = output(wish.shape, wish.dtype);
  for_each_value(target, [&](const Position& at, const Value& value) { target.at(at) = value.expr; });
}

void Generator::update_atomically() {
  using OnRegion = void (*)(const T::Region&, const T::Region&, std::source_location);
  const DType dtype = choose_.pick({T::f32, T::i32, T::f16, T::bf16, T::f64, T::u32, T::i64, T::u64});
  const Window source = produce(any_wish(any_shape(), small));
  const Window target = maybe_ending_early(tensor(source.shape(), dtype, Use::share, 0, 2));
  require(2 + source.bound * runs() <= exact_limit(dtype));
  const auto atomic = choose_.pick<OnRegion>({T::atomic_add, T::atomic_max, T::atomic_min});
  atomic(target.region(), source.region(), std::source_location::current());
}

/// Each element is updated once at a time, so the old values are the same in any order.
void Generator::exchange_atomically() {
  using OnElement = Expr (*)(const T::Element&, const T::Operand&, T::AtomicOptions);
  const DType dtype = choose_.pick({T::i32, T::f32, T::f16, T::bf16, T::f64, T::u32, T::i64, T::u64});
  const OnElement swap_if_one = [](const T::Element& target, const T::Operand& value, T::AtomicOptions options) {
    return T::atomic_compare_exchange(target, 1, value, options);
  };
  const auto atomic = size_of(dtype) >= 4 && choose_.one_in(3)
                          ? choose_.pick<OnElement>({T::atomic_exchange, swap_if_one})
                          : choose_.pick<OnElement>({T::atomic_add, T::atomic_max, T::atomic_min});
  const Shape shape = any_shape();
  require(small + small * runs() <= exact_limit(dtype));
  const auto in_shared = [&] {
    Window tile = declare({shape, dtype, Space::shared, small});
    load(tile);
    return tile;
  };
  const Window target =
      choose_.one_of<Window>({{1, [&] { return tensor(shape, dtype, Use::write, 0, 2); }}, {1, in_shared}});
  const Window old = declare(any_wish(shape));
  T::clear(old.region());
  const auto exchange = [&](const Position& at, const Value& value) {
    const Expr previous = atomic(target.at(at), converted(value, dtype, small).expr, {});
    old.at(at) = previous;
  };
  choose_.one_of({{1, [&] { exchange(Position(shape.size(), 0), uniform_value()); }},
                  {2, [&] { for_each_value(target, exchange); }}});
  store(old);
  if (target.space == Space::shared) store(target.with_bound(unbounded));
}

Window Generator::workspace_for(const Window& source, const Expr& block) {
  Shape shape = source.shape();
  std::vector<Axis> axes{{block}};
  for (const int extent : shape) axes.push_back({0, extent});
  shape.insert(shape.begin(), runs());
  Window workspace{T::alloc_global(shape, source.dtype()), -1, Space::global, axes, source.bound};
  written_.push_back(workspace.with_axes(whole_axes(shape)));
  return workspace;
}

Expr Generator::block_number() const {
  Position number{0};
  for (auto counter = counters_.rbegin(); counter != counters_.rend(); ++counter)
    number.push_back(number.back() * counter->count + counter->index);
  return number.back();
}

void Generator::fill_workspace() {
  const Window source = produce(any_wish(any_shape()));
  copy(source, workspace_for(source, block_number()));
}

/// Each block gives a tile to the next one.
void Generator::hand_on() {
  const Window source = produce(any_wish(choose_.one_in(2) ? matrix_shape() : any_shape()));
  const Expr block = block_number();
  const Window own = workspace_for(source, block);
  const DType dtype = choose_.pick({T::i32, T::u32, T::i64, T::u64});
  const T::Buffer flags =
      declare_tensor({fmt::format("F{}", arguments_.size()), dtype, 0, 0, {runs()}, {1}}, {}).buffer;
  const auto give = [&] {
    copy(source, own);
    T::atomic_add(flags(block), 1, {choose_.pick({T::MemoryOrder::release, T::MemoryOrder::acquire_release})});
  };
  const auto read = [&](const Expr& other) {
    std::vector<Axis> axes{{other}};
    for (const int extent : source.shape()) axes.push_back({0, extent});
    store(
        copied(own.with_axes(axes), {source.shape(), source.dtype(), choose_.pick({Space::shared, Space::fragment})}));
  };
  const auto take = [&] { T::wait_at_least(flags(block - 1), 1), read(block - 1); };
  const auto meet = [&] { copy(source, own), T::grid_barrier(), read(block + 1); };
  choose_.one_of(
      {{1, [&] { give(), take(); }}, {1, [&] { under_control(take), give(); }}, {runs() <= 4 ? 1 : 0, meet}});
}

/// A variable that each iteration changes, for indices, bounds and conditions to depend on.
void Generator::carry_variable() {
  const DType dtype = choose_.pick({T::i32, T::i32, T::f32, T::i64, T::f16, T::u8});
  T::Variable variable = T::alloc_var(dtype, 1);
  under_control([&] {
    values_.push_back({variable, small});
    statements();
    const Value step = uniform_value();
    variable = converted(binary({variable, small}, step), dtype, small).expr;
  });
  values_.push_back({variable, small});
  output({1}, dtype).at({0}) = variable;
}

}  // namespace tilejit::fuzz
