// Tiles that are gathered, unpacked, or seen through a view.
#include <fmt/format.h>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::gather_rows(const Window& target, DType dtype) {
  const Shape shape = target.shape();
  const int rows = choose_.between(1, 40);
  const Window source = input({rows, shape[1]}, dtype, target.bound);
  const Window in_tensor = tensor({shape[0]}, choose_.pick({T::i32, T::i32, T::i64}), Use::read, -2, rows + 1);
  const Window table = choose_.one_in(4)
                           ? copied(in_tensor, {{shape[0]}, T::i32, choose_.pick({Space::shared, Space::fragment})})
                           : in_tensor;
  const auto row = [&](const Expr& i) { return T::cast(T::i32, table.at({i})); };
  const auto by_subscript = [&] {
    if (source.axes.size() != 2)
      return in_parallel(shape, [&](const Position& at) { target.at(at) = source.at({row(at[0]), at[1]}); });
    T::copy(source.buffer(T::gather(table.region()), T::slice(source.axes[1].start, shape[1])), target.region());
  };
  const auto guarded = [&] {
    in_parallel(shape, [&](const Position& at) {
      target.at(at) = T::select(row(at[0]) >= 1, source.at({row(at[0]), at[1]}), 0);
    });
  };
  const auto row_by_row = [&] {
    for (const Expr i : T::Serial(shape[0]))
      T::copy(source.part({{row(i)}, {0, shape[1]}}).region(), target.part({{i}, {0, shape[1]}}).region());
  };
  choose_.one_of({{4, by_subscript}, {1, guarded}, {1, row_by_row}});
  spend(product(shape));
}

Window Generator::dense_input(const Shape& shape, DType dtype, double limit) {
  Shape strides(shape.size(), 1);
  for (int dim = count_of(shape) - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * shape[dim];
  const int high = dtype == T::boolean ? 1 : static_cast<int>(std::min(limit, small));
  return declare_tensor(
      {fmt::format("X{}", arguments_.size()), dtype, is_unsigned(dtype) ? 0 : -high, high, shape, strides},
      whole_axes(shape));
}

void Generator::load_windows(const Window& target) {
  const Shape shape = target.shape();
  const Window images = dense_input({2, 5, 6, choose_.pick({16, 8, 3, 64})}, target.dtype(), target.bound);
  const T::ConvolutionWindow window{3, choose_.between(1, 3), choose_.between(1, 2), choose_.below(3),
                                    choose_.between(1, 2)};
  const Position start{index_below(2) * shape[0], index_below(3) * shape[1]};
  T::copy(T::im2col(images.buffer, window)(start[0], start[1]), target.region());
  spend(product(shape));
}

void Generator::load_from_address(const Window& target) {
  const Shape shape = target.shape(), whole{shape[0] + 3, shape[1] * 2};
  dense_input(whole, target.dtype(), target.bound);
  arguments_.push_back({.name = fmt::format("p{}", arguments_.size()), .dtype = T::i64, .is_address = true});
  const T::Scalar address(arguments_.back().name, T::i64);
  const int alignment = quirk(3) ? 0 : std::gcd(whole[1] * size_of(target.dtype()), 16);
  const T::Buffer pointed = T::tensor_at(address, {whole[0] - index_below(5), whole[1]}, target.dtype(), {alignment});
  T::copy(pointed(0, index_below(3) * shape[1]), target.region());
  spend(product(shape));
}

Window Generator::viewed(const Wish& wish) {
  const bool transposes = wish.shape.size() > 1 && choose_.one_in(2);
  Shape shape = wish.shape;
  if (transposes) {
    std::swap(shape.rbegin()[0], shape.rbegin()[1]);
  } else {
    const auto count = static_cast<int>(product(shape));
    const int last = std::gcd(count, choose_.pick({2 * shape.back(), 64, 8, 3, count}));
    shape = {count / last, last};
  }
  const Window source = produce({shape, wish.dtype, wish.space, wish.limit});
  const bool is_whole = source.axes.size() == shape.size() && source.buffer_shape == shape;
  const Window tile = is_whole ? source : copied(source, {shape, wish.dtype, wish.space, wish.limit});
  const T::Buffer view = transposes ? T::transpose(tile.buffer) : T::reshape(tile.buffer, wish.shape);
  return {view, tile.memory, tile.space, whole_axes(wish.shape), tile.bound, wish.shape};
}

Window Generator::unpacked(const Wish& wish) {
  const DType dtype = choose_.pick({T::u4, T::i4, T::e2m1, T::i2, T::u2});
  const int in_byte = 8 / bits_of(dtype), columns = wish.shape[1];
  const Window bytes =
      declare({{wish.shape[0], columns / in_byte}, T::u8, quirk(4) ? Space::fragment : Space::shared, 255});
  const T::Buffer codes = T::reinterpret(dtype, bytes.buffer);
  const auto pack = [&] {
    const Window wide = produce(any_wish(wish.shape, small));
    in_parallel(wish.shape, [&](const Position& at) { codes(at[0], at[1]) = wide.at(at); });
  };
  const auto load_codes = [&] {
    const T::Buffer packed = T::reinterpret(dtype, dense_input({wish.shape[0], columns}, T::u8, small).buffer);
    const int step = choose_.pick({columns, columns, 1});
    T::copy(packed(0, index_below(2) * step), codes);
  };
  choose_.one_of({{5, [&] { load(bytes); }}, {2, load_codes}, {1, pack}});

  const int group = std::gcd(columns, choose_.pick({columns, 32, 16}));
  const Window scales = input({wish.shape[0], columns / group}, choose_.pick({wish.dtype, T::f32}), 1);
  const int zero = choose_.pick({0, 8});
  const Window target = declare(wish);
  double bound = 0;
  in_parallel(wish.shape, [&](const Position& at) {
    const Expr code = codes(at[0], at[1]), whole = dtype == T::e2m1 ? code * 2 : code - zero;
    const Value value =
        converted({whole * T::cast(T::f32, scales.at({at[0], at[1] / group})), 16}, wish.dtype, wish.limit);
    target.at(at) = value.expr;
    bound = value.bound;
  });
  spend(product(wish.shape));
  return target.with_bound(bound);
}

}  // namespace tilejit::fuzz
