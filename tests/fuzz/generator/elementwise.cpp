// Parallel loops, and changes to tiles that exist.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

constexpr int max_serial_elements = 48;

template <class Item>
std::vector<Item> reversed(const std::vector<Item>& items) {
  return {items.rbegin(), items.rend()};
}

}  // namespace

Generator::Reader Generator::operand(const Shape& shape, int written_memory) {
  using Mapping = std::function<Position(const Position&)>;
  const int rank = count_of(shape);
  const int dim = choose_.below(rank);
  const int extent = shape[dim];
  const auto read = [&](const Shape& own, const Mapping& to_own) -> Reader {
    const auto from_tile = [&] {
      const Window tile = produce(any_wish(own));
      return tile.memory == written_memory ? copied(tile, any_wish(own)) : tile;
    };
    const Window source = choose_.one_of<Window>({{1, [&] { return input(own, any_dtype(), small); }}, {3, from_tile}});
    return [=](const Position& at) { return Value{source.at(to_own(at)), source.bound}; };
  };
  // The same shape but for `size` along `dim`, which 0 drops.
  const auto along = [&](int size, const std::function<Expr(const Expr&)>& move) {
    Shape own = shape;
    own[dim] = size;
    std::erase(own, 0);
    return read(own, [=](const Position& at) {
      Position position;
      for (int other = 0; other < rank; ++other) {
        if (other != dim || size > 0) position.push_back(other == dim ? move(at[dim]) : at[other]);
      }
      return position;
    });
  };
  const auto gathered = [&] {
    const Window table = tensor({extent}, T::i32, Use::read, 0, extent - 1);
    return along(extent, [=](const Expr& i) -> Expr { return table.at({i}); });
  };
  const auto neighbour = [&]() -> Reader {
    const Reader plain = along(extent, [](const Expr& i) { return i - 1; });
    return [=](const Position& at) {
      // Nothing may read before the first element, so the tracer must see the guard first.
      T::Variable before = T::alloc_var(T::i32);
      T::If(at[dim] > 0, [&] { before = tamed(plain(at), moderate).expr; });
      return Value{before, moderate};
    };
  };
  const auto inner_sum = [&]() -> Reader {
    const int count = choose_.between(2, 3);
    Shape own = shape;
    own.push_back(count);
    const Reader part = read(own, [](const Position& at) { return at; });
    return [=](const Position& at) {
      T::Variable sum = T::alloc_var(T::f32);
      in_series(
          own, [&](const Position& inner) { sum += tamed(part(inner), moderate).expr; }, at);
      return Value{sum, count * moderate};
    };
  };
  const auto uniform = [&]() -> Reader { return [value = uniform_value()](const Position&) { return value; }; };
  const auto coordinate = [&]() -> Reader {
    return [=](const Position& at) { return Value{at[dim], static_cast<double>(extent)}; };
  };
  return choose_.one_of<Reader>({
      {16, [&] { return along(extent, [](const Expr& i) { return i; }); }},
      {rank > 1 ? 4 : 0, [&] { return read(reversed(shape), reversed<Expr>); }},
      {rank > 1 ? 8 : 0,
       [&] {
         return along(choose_.pick({0, 0, 1}), [](const Expr&) { return 0; });
       }},
      {1, [&] { return along(extent, [=](const Expr& i) { return extent - 1 - i; }); }},
      {1, [&] { return along(extent, [=](const Expr& i) { return (i + 4) % extent; }); }},
      {1, [&] { return along(ceil_div(extent, 2), [](const Expr& i) { return i / 2; }); }},
      {1, [&] { return along(2 * extent, [](const Expr& i) { return 2 * i + 1; }); }},
      {extent % 2 == 0 ? 2 : 0,
       [&] {
         const int distance = std::gcd(extent, choose_.pick({2, 4, 8, 32, 128})) / 2;
         return along(extent, [=](const Expr& i) { return i ^ distance; });
       }},
      {1, gathered},
      {1, neighbour},
      {rank < max_tile_rank ? 1 : 0, inner_sum},
      {2, uniform},
      {3, coordinate},
  });
}

void Generator::for_each_value(const Window& target, const std::function<void(const Position&, const Value&)>& use) {
  const Shape shape = target.shape();
  std::vector<Reader> operands;
  choose_.repeat(3, [&] { operands.push_back(operand(shape, target.memory)); });
  spend(product(shape) * count_of(operands));
  const auto body = [&](const Position& at) {
    std::vector<Value> leaves;
    leaves.reserve(operands.size() + 1);
    for (const Reader& read : operands) leaves.push_back(read(at));
    // Each operand counts, whatever the combination leaves out.
    std::vector<Value> sums{combination(leaves, 2)};
    for (const Value& leaf : leaves) {
      if (!choose_.one_in(4)) sums.push_back(binary(sums.back(), leaf));
    }
    use(at, sums.back());
  };
  choose_.one_of({
      {12, [&] { in_parallel(shape, body); }},
      {1, [&] { in_parallel(reversed(shape), [&](const Position& at) { body(reversed(at)); }); }},
      {shape.size() == 2 ? 1 : 0,
       [&] {
         in_parallel({shape[0] * shape[1]}, [&](const Position& at) { body({at[0] / shape[1], at[0] % shape[1]}); });
       }},
      {shape.size() > 1 ? 1 : 0,
       [&] { in_parallel({shape[0]}, [&](const Position& at) { in_series(shape, body, at); }); }},
      {product(shape) <= max_serial_elements ? 2 : 0, [&] { in_series(shape, body); }},
  });
}

Window Generator::computed(const Wish& wish) {
  const Window target = declare(wish);
  double bound = 1;
  for_each_value(target, [&](const Position& at, const Value& value) {
    const Value fitted = converted(value, wish.dtype, wish.limit);
    bound = std::max(bound, fitted.bound);
    const auto assign = [&] { target.at(at) = fitted.expr; };
    choose_.one_of(
        {{8, assign}, {1, [&] { T::If(choose_.pick(at) % 3 != 1, assign).Else([&] { target.at(at) = 1; }); }}});
  });
  return kept(target.with_bound(bound));
}

/// One loop that writes two places several times, and reads back what it wrote.
Window Generator::computed_with_others(const Wish& wish) {
  const Window tile = declare({wish.shape, wish.dtype, wish.space, small});
  const Wish second = any_wish(wish.shape, small);
  const Window other = choose_.one_in(2) ? output(second.shape, second.dtype).with_bound(small) : declare(second);
  for_each_value(tile, [&](const Position& at, const Value& value) {
    std::vector<Value> values{value};
    const auto write = [&](const Window& target) {
      target.at(at) = converted(combination(values, 1), target.dtype(), small).expr;
      values.push_back({target.at(at), small});
    };
    write(other);
    write(tile);
    choose_.repeat(3, [&] { write(choose_.pick({tile, other})); });
  });
  if (other.space != Space::global) store(other);
  return kept(tile);
}

void Generator::modify(const Window& window) {
  const Window target = any_part_of(window);
  const Shape shape = target.shape();
  const auto fit = [&](const Value& value) { return converted(value, target.dtype(), target.bound).expr; };
  const auto fill = [&] {
    const Expr value = fit(uniform_value());
    T::fill(maybe_ending_early(target).region(), value);
  };
  const auto set_one = [&] {
    const Window one = part_of(target, Shape(shape.size(), 1));
    const Expr value = fit(uniform_value());
    one.at(Position(shape.size(), 0)) = value;
  };
  const auto overwrite = [&](const Window& source) { copy(source, maybe_ending_early(target)); };
  const auto from_tile = [&] {
    Wish wish = any_wish(shape, target.bound);
    wish.dtype = target.dtype();
    overwrite(obtain(wish));
  };
  const auto in_place = [&] {
    for_each_value(target, [&](const Position& at, const Value& value) {
      const auto assign = [&] { target.at(at) = fit(binary({target.at(at), target.bound}, value)); };
      choose_.one_of({{3, assign}, {1, [&] { T::If(choose_.pick(at) % 4 != 0, assign); }}});
    });
  };
  spend(product(shape));
  choose_.one_of({{1, [&] { T::clear(target.region()); }},
                  {2, fill},
                  {2, set_one},
                  {2, [&] { load(target); }},
                  {1, [&] { overwrite(part_of(window, shape)); }},
                  {2,
                   [&] {
                     overwrite(copied(part_of(window, shape), {shape, target.dtype(), Space::shared, target.bound}));
                   }},
                  {2, from_tile},
                  {5, in_place}});
}

}  // namespace tilejit::fuzz
