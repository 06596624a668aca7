// Products, reductions, running sums, and loops that accumulate.
#include <algorithm>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

/// Hopper's tensor cores keep about 13 bits of a sum of fp8 products.
constexpr double fp8_sum_limit = 1 << 12;

bool is_fp8(DType dtype) { return is_float(dtype) && size_of(dtype) == 1; }

}  // namespace

DType Generator::sum_dtype() {
  return choose_.pick({T::f32, T::f32, T::f32, T::f32, T::i32, T::i32, T::f16, T::bf16, T::f64, T::i64, T::i16});
}

Generator::Product Generator::plan_product(const Shape& shape, bool floats) {
  const DType a =
      floats
          ? choose_.pick({T::f16, T::f16, T::f16, T::f16, T::bf16, T::bf16, T::bf16, T::f32, T::f32, T::e4m3, T::e5m2})
          : choose_.pick({T::i8, T::i8, T::i8, T::u8, T::u8, T::i16, T::i32});
  DType b = a;
  if (size_of(a) == 1) {
    b = floats ? choose_.pick({T::e4m3, T::e5m2}) : choose_.pick({T::i8, T::u8});
  } else if (quirk(15)) {
    b = floats ? choose_.pick({T::bf16, T::f32, T::f64}) : T::i8;
  } else if (floats && size_of(a) == 2 && choose_.one_in(12)) {
    b = choose_.pick({T::e4m3, T::e5m2, T::i8});
  }
  const bool is_odd = shape[0] % 8 != 0 || shape[1] % 8 != 0 || shape[0] % 16 + shape[1] % 16 == 16 ||
                      (!floats && size_of(a) > 1) || quirk(20);
  const int depth = is_odd ? choose_.pick({1, 2, 3, 8, 12}) : choose_.pick({1, 1, 2, 2, 3, 4, 4, 8}) * 32 / size_of(a);
  const bool transpose_a = choose_.one_in(4);
  const bool transpose_b = size_of(a) == 2 ? choose_.one_in(2) : !quirk(3);
  const double limit = is_fp8(a) ? 2 : floats ? small : 64;
  const bool is_quantized = !is_fp8(a) && a == b && choose_.one_in(8);  // `produce` then likes to unpack
  const int batch = shape[0] % 4 == 0 && depth <= 64 && choose_.one_in(8) ? choose_.pick({2, 4}) : 1;
  return {{transpose_a ? Shape{depth, shape[0]} : Shape{shape[0], depth}, a,
           choose_.one_in(3) ? Space::fragment : Space::shared, a == T::f32 && depth <= 32 ? large : limit},
          {transpose_b ? Shape{shape[1], batch * depth} : Shape{batch * depth, shape[1]}, b,
           quirk(8) ? Space::fragment : Space::shared, is_quantized ? 16 : limit},
          transpose_a,
          transpose_b,
          depth,
          batch};
}

void Generator::grow(Accumulator& sum, double step) const {
  const int repeats = runs() / sum.runs_outside;
  sum.bound += step * repeats;
}

void Generator::multiply_into(Accumulator& sum, const Product& product, const Expr& clear) {
  const Window a = obtain(product.a);
  const Window b = obtain(product.b);
  const bool tf32 = a.dtype() == T::f32 && !choose_.one_in(6);
  const auto policy = static_cast<T::WarpPolicy>(choose_.weighted({3, 1, 1}));
  T::gemm(a.region(), b.region(), sum.tile.region(),
          {product.transpose_a, product.transpose_b, clear, policy, tf32, false, product.batch});

  const bool is_fast = a.dtype() != T::f32 || tf32;
  const bool suits = size_of(a.dtype()) >= size_of(b.dtype()) && size_of(sum.tile.dtype()) <= 4 && product.depth >= 8;
  spend(tilejit::product(sum.tile.shape()) * product.depth / (is_fast && suits ? 64 : 2));
  grow(sum, a.bound * b.bound * product.depth);
  if (is_fp8(a.dtype())) sum.limit = std::min(sum.limit, fp8_sum_limit);
}

void Generator::flip_rows(const Window& tile, const Window& signs) {
  in_parallel(tile.shape(), [&](const Position& at) { tile.at(at) *= T::select(signs.at({at[0]}) > 1, 1, -1); });
  spend(product(tile.shape()));
}

void Generator::update(Accumulator& sum, const std::optional<Product>& product) {
  const Window& tile = sum.tile;
  const Shape shape = tile.shape();
  const auto multiply = [&] {
    const Product chosen = choose_.one_in(5) ? plan_product(shape, is_float(tile.dtype())) : *product;
    multiply_into(sum, chosen, choose_.one_in(6) ? condition() : Expr(false));
  };
  const auto add = [&] {
    for_each_value(tile, [&](const Position& at, const Value& value) {
      const Value step = converted(value, arithmetic_type(tile.dtype()), small * small);
      tile.at(at) += step.expr;
      grow(sum, step.bound);
    });
  };

  const auto add_atomically = [&] {
    const Window steps = produce(any_wish(shape, small));
    T::atomic_add(tile.region(), steps.region());
    grow(sum, steps.bound);
  };
  const auto scatter = [&] {
    const int count = choose_.pick({7, 40, 300});
    const Window steps = produce(any_wish({count}, small));
    in_parallel({count}, [&](const Position& at) {
      Position place;
      for (const int extent : shape) place.push_back(at[0] * 5 % extent);
      T::atomic_add(tile.at(place), steps.at(at));
    });
    grow(sum, steps.bound * count);
  };
  const int atomics = tile.space == Space::shared && size_of(tile.dtype()) >= 4 ? 1 : 0;
  const bool is_small = tilejit::product(shape) <= 256 && count_of(shape) < max_tile_rank;
  choose_.one_of({{product ? 30 : 0, multiply},
                  {4, add},
                  {product ? 3 : 1, [&] { flip_rows(tile, produce(any_wish({shape[0]}))); }},
                  {is_small ? 3 : 0, [&] { grow(sum, reduce_into(tile, false)); }},
                  {atomics, add_atomically},
                  {atomics, scatter},
                  {1, [&] { store(tile.with_bound(unbounded)); }},
                  {fuel_ > 0 ? 1 : 0, [&] { statements(); }}});
}

Window Generator::accumulated(const Wish& wish, bool with_products) {
  const bool is_usual = with_products && !quirk(4);
  const DType dtype = is_usual ? choose_.pick({T::f32, T::f32, T::f32, T::f32, T::i32}) : sum_dtype();
  const Space space = is_usual ? Space::fragment : choose_.pick({Space::fragment, Space::shared});
  const Window all = declare({is_usual ? wish.shape : enlarged(wish.shape), dtype, space, small});
  Accumulator sum{part_of(all, wish.shape), runs(), small, exact_limit(T::f32)};

  std::optional<Product> product;
  if (with_products) product = plan_product(wish.shape, is_float(dtype));
  if (product && choose_.one_in(3)) {
    for (const Wish& side : {product->a, product->b}) spares_.push_back(declare(side));
  }
  const auto updates = [&] {
    choose_.repeat(2,
                   [&] { under_control([&] { choose_.repeat(fuel_ > 0 ? 3 : 1, [&] { update(sum, product); }); }); });
  };
  const auto start_with_product = [&] {
    multiply_into(sum, *product, true);
    if (choose_.one_in(4)) updates();
  };
  choose_.one_of({{4, [&] { T::clear(all.region()), updates(); }},
                  {1, [&] { load(all), updates(); }},
                  {product && all.shape() == wish.shape ? (nesting_ > 0 ? 8 : 2) : 0, start_with_product}});
  return finish(sum, all);
}

Window Generator::finish(const Accumulator& sum, const Window& all) {
  const DType dtype = all.dtype();
  require(sum.bound <= sum.limit);
  // Rounding to a narrow type at each update at most doubles what the update adds.
  const double bound = converted_bound(size_of(dtype) < 4 ? 2 * sum.bound : sum.bound, dtype, dtype);
  return sum.tile.with_bound(kept(all.with_bound(bound)).bound);
}

/// A loop in the manner of attention: a product, row statistics and a function of it, then a product with that.
void Generator::chain_products() {
  const Shape shape = matrix_shape();
  const int rows = shape[0];
  const DType dtype = choose_.pick({T::f16, T::f16, T::bf16, T::bf16, T::e4m3, T::f32});
  const int step = 32 / size_of(dtype);
  const int keys = step * choose_.pick({1, 2, 2, 4});
  const int depth = step * choose_.pick({1, 2, 4});
  const bool values_along_k = size_of(dtype) != 2 || choose_.one_in(4);
  const auto in_shared = [&](const Shape& extents) { return Wish{extents, dtype, Space::shared, 2}; };
  const auto cleared = [&](const Shape& extents) {
    Accumulator sum{declare({extents, T::f32, Space::fragment}), runs(), 1,
                    is_fp8(dtype) ? fp8_sum_limit : exact_limit(T::f32)};
    T::clear(sum.tile.region());
    return sum;
  };
  const Window queries = obtain({{rows, depth}, dtype, choose_.one_in(5) ? Space::fragment : Space::shared, 2});
  Accumulator result = cleared(shape);
  Accumulator total = cleared({rows});

  const auto iteration = [&] {
    const Window scores = declare({{rows, keys}, T::f32, Space::fragment, 4.0 * depth});
    const Window key_tile = obtain(in_shared({keys, depth}));
    const auto load_values = [&] {
      return obtain(in_shared(values_along_k ? Shape{shape[1], keys} : Shape{keys, shape[1]}));
    };
    const auto early_values = choose_.one_in(3) ? std::optional(load_values()) : std::nullopt;
    T::gemm(queries.region(), key_tile.region(), scores.region(),
            {.transpose_b = true, .clear_accum = true, .tf32 = true});
    const Window top = declare({{rows}, T::f32, Space::fragment, scores.bound});
    const auto add_to_total = [&] {
      T::reduce_sum(scores.region(), total.tile.region(), {.clear = false});
      grow(total, scores.bound * keys);
    };
    T::reduce_max(scores.region(), top.region());
    choose_.repeat(4, [&] {
      choose_.one_of({{6, add_to_total},
                      {6, [&] { flip_rows(result.tile, top); }},
                      {4, [&] { flip_rows(total.tile, top), add_to_total(); }},
                      {2, [&] { T::If(condition(), [&] { flip_rows(scores, top); }); }},
                      {1, [&] { modify(scores); }},
                      {1,
                       [&] {
                         store(choose_.pick({total.tile, result.tile, scores}).with_bound(unbounded));
                       }},
                      {fuel_ > 0 ? 1 : 0, [&] { statements(); }}});
    });
    const Window weights =
        copied(scores, {{rows, keys}, dtype, choose_.one_in(6) ? Space::shared : Space::fragment, 2});
    const Window values = early_values ? *early_values : load_values();
    T::gemm(weights.region(), values.region(), result.tile.region(), {.transpose_b = values_along_k, .tf32 = true});
    grow(result, 4.0 * keys);
    spend(rows * keys * (depth + shape[1]) / 64);
  };
  choose_.one_of({{3, [&] { loop(iteration); }}, {1, [&] { under_control([&] { loop(iteration); }); }}});
  store(finish(result, result.tile));
  store(finish(total, total.tile));
}

double Generator::reduce_into(const Window& target, bool clear) {
  Shape shape = target.shape();
  const int room = std::max(4096 / static_cast<int>(product(shape)), 2);
  const int extent = std::min(choose_.pick({2, 1, 3, 5, 8, 12, 16, 24, 32, 32, 33, 64, 64, 96, 128, 229, 768}), room);
  int dim = choose_.one_in(3) ? choose_.below(count_of(shape) + 1) : count_of(shape);
  if (const auto one = std::ranges::find(shape, 1); one != shape.end() && !choose_.one_in(3)) {
    dim = static_cast<int>(one - shape.begin());
    *one = extent;
  } else {
    shape.insert(shape.begin() + dim, extent);
  }
  const Window source = produce(any_wish(shape, 64));
  const int blocks = in_step_ && !choose_.one_in(3) ? options_.cluster : 1;
  if (blocks > 1) shared_bytes_ += 2 * blocks * product(target.shape()) * 8;  // the inbox
  const T::ReduceOptions options{choose_.one_in(2) ? dim - count_of(shape) : dim, clear, choose_.one_in(4),
                                 blocks > 1 && has_clusters_};
  const auto reduce = choose_.pick({T::reduce_sum, T::reduce_sum, T::reduce_max, T::reduce_min, T::reduce_absmax});
  reduce(source.region(), target.region(), options, std::source_location::current());
  spend(2 * product(shape));
  return source.bound * (reduce == T::reduce_sum ? extent * blocks : 1);
}

Window Generator::reduced(const Wish& wish) {
  const Window target = declare({wish.shape, sum_dtype(), wish.space});
  return kept(target.with_bound(converted_bound(reduce_into(target, true), target.dtype(), target.dtype())));
}

Window Generator::scanned(const Wish& wish) {
  const T::CumsumOptions options{choose_.below(count_of(wish.shape)), choose_.one_in(3)};
  const Window source = produce(any_wish(wish.shape, 64));
  const Window target = declare({wish.shape, sum_dtype(), wish.space});
  const bool in_place = choose_.one_in(3);
  if (in_place) copy(source, target);
  T::cumsum((in_place ? target : source).region(), target.region(), options);
  spend(8 * product(wish.shape));
  return kept(
      target.with_bound(converted_bound(source.bound * wish.shape[options.dim], target.dtype(), target.dtype())));
}

}  // namespace tilejit::fuzz
