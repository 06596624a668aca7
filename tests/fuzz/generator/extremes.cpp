// NaN, infinities, extreme magnitudes and sums that cancel, wherever the language leaves one right result.
#include <cmath>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

DType Generator::any_float() { return choose_.pick({T::f32, T::f32, T::f16, T::bf16, T::f64, T::e4m3, T::e5m2}); }

Window Generator::odd_tile(const Wish& wish, Oddities oddities) {
  const Window source = tensor(wish.shape, wish.dtype, Use::read, -2, 2);
  arguments_[source.memory].oddities = oddities;
  const Window tile = declare({wish.shape, wish.dtype, wish.space});
  copy(maybe_ending_early(source), tile);
  return tile;
}

/// Each operation here is correctly rounded. No sum follows a product, with which it might fuse.
void Generator::compute_with_extremes() {
  const Shape shape = any_shape();
  std::vector<Window> operands;
  choose_.repeat(3, [&] {
    operands.push_back(
        odd_tile({shape, any_float(), choose_.pick({Space::fragment, Space::shared})}, Oddities::extreme));
  });
  const Window result = declare(any_wish(shape));
  in_parallel(shape, [&](const Position& at) {
    const auto other = [&] { return Expr(choose_.pick(operands).at(at)); };
    Position values{other()};
    bool has_product = false;
    choose_.repeat(4, [&] {
      const Expr x = values.back(), y = other();
      values.push_back(choose_.one_of<Expr>({
          {2, [&] { return T::cast(any_float(), x); }},
          {has_product ? 0 : 2,
           [&] {
             return choose_.pick({x + y, x - y});
           }},
          {2,
           [&] {
             return has_product = true, choose_.pick({x * y, x / y, x * 0, x / 4});
           }},
          {1, [&] { return T::max(x, y, {choose_.one_in(2)}); }},
          {1, [&] { return T::min(x, y, {choose_.one_in(2)}); }},
          {1,
           [&] {
             return choose_.pick({-x, T::abs(x), T::sqrt(x), T::floor(x), T::round(x)});
           }},
          {2,
           [&] {
             return T::select(choose_.pick({x < y, x >= y, x == y, x != x, !(x > 0), !x}), x, y);
           }},
      }));
    });
    result.at(at) = values.back();
  });
  store(kept(result));
}

void Generator::sum_non_finite() {
  const auto any_space = [&] { return choose_.pick({Space::fragment, Space::shared}); };
  const auto along_rows = [&] {
    const Shape shape = matrix_shape();
    const DType dtype = any_float();
    const Window source = odd_tile({shape, dtype, any_space()}, Oddities::non_finite);
    const int dim = choose_.below(2);
    const bool scans = product(shape) <= 2048 && choose_.one_in(4);
    const Window target = declare({scans ? shape : Shape{shape[1 - dim]}, T::f32, any_space()});
    if (scans) {
      T::cumsum(source.region(), target.region(), {dim, choose_.one_in(2)});
    } else {
      const auto reduce = choose_.pick({T::reduce_sum, T::reduce_max, T::reduce_min, T::reduce_absmax});
      reduce(source.region(), target.region(), {dim, true, choose_.one_in(2)}, std::source_location::current());
    }
    spend(8 * product(shape));
    return target;
  };
  const auto multiplied = [&] {
    const Shape shape = matrix_shape();
    const Product plan = plan_product(shape, true);
    const Window a = odd_tile(plan.a, Oddities::non_finite), b = odd_tile(plan.b, Oddities::non_finite);
    const Window sum = declare({shape, T::f32, Space::fragment});
    T::gemm(a.region(), b.region(), sum.region(),
            {plan.transpose_a, plan.transpose_b, true, {}, true, false, plan.batch});
    spend(product(shape) * plan.depth / 16);
    return sum;
  };
  store(kept(choose_.one_of<Window>({{1, along_rows}, {1, multiplied}})));
}

/// A running sum that is scaled in each iteration. Each row has two large terms that cancel, so the sum is exact in any
/// order, but not if its parts are scaled one by one.
void Generator::sum_cancelling() {
  constexpr float big = (1 << 22) + 1, infinity = std::numeric_limits<float>::infinity();
  const Shape shape = matrix_shape();
  const int up = choose_.below(shape[1]), down = choose_.below(shape[1]);
  const float factor = choose_.pick({3.F, 5.F, -3.F, 0.F, 0x1p110F, infinity, std::nanf("")});
  const Window total = declare({{shape[0]}, T::f32, Space::fragment});
  T::clear(total.region());
  const bool scales_first = choose_.one_in(2);
  const auto scale = [&] { in_parallel({shape[0]}, [&](const Position& at) { total.at(at) *= factor; }); };
  for (const Expr step : T::Pipelined(3, {.num_stages = choose_.pick({0, 2})})) {
    scoped([&] {
      counters_.push_back({step, 3});
      const Window terms = declare({shape, T::f32, Space::fragment});
      const Window rest = input(shape, T::f16, 2);
      in_parallel(shape, [&](const Position& at) {
        terms.at(at) = rest.at(at) + T::select(at[1] == up, big, 0.F) - T::select(at[1] == down, big, 0.F);
      });
      if (scales_first) scale();
      T::reduce_sum(terms.region(), total.region(), {.clear = false});
      if (!scales_first) scale();
    });
  }
  store(total);
}

}  // namespace tilejit::fuzz
