// Searches, sorts, and folds with a combiner.
#include <algorithm>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::rank_or_fold() {
  Shape shape = any_shape();
  while (product(shape) > 512) *std::ranges::max_element(shape) /= 2;
  const int dim = choose_.below(count_of(shape));
  // Through an integer, since the sign of a float's zero depends on the order of a sum.
  const Window whole = obtain({shape, T::i32, choose_.pick({Space::fragment, Space::shared}), 64});
  const DType dtype = choose_.pick({T::i32, T::f32, T::f16, T::i64});
  const Window source = dtype == T::i32 ? whole : copied(whole, {shape, dtype, whole.space});
  const auto result = [&](int extent, DType own) {
    Shape kept = shape;
    kept[dim] = extent;
    return declare({kept, own, choose_.pick({Space::fragment, Space::shared})});
  };
  const auto with_indices = [&](int extent, const auto& operation) {
    const std::array results{result(extent, dtype), result(extent, T::i32)};
    operation(results[0].region(), results[1].region());
    for (const Window& tile : results) store(tile);
  };
  using Region = const T::Region&;
  const bool flag = choose_.one_in(2);
  const auto search = [&](Region values, Region indices) {
    flag ? T::reduce_argmax(source.region(), values, indices, {dim})
         : T::reduce_argmin(source.region(), values, indices, {dim});
  };
  const auto sort = [&](Region values, Region indices) { T::sort(source.region(), values, indices, {dim, flag}); };
  const auto top_k = [&](Region values, Region indices) { T::top_k(source.region(), values, indices, {dim}); };
  const auto combine = [](const T::Values& a, const T::Values& b) {
    return T::Values{T::max(a[0], b[0]), a[1] ^ b[1]};
  };
  const std::vector<T::Region> both{source.region(), whole.region()};
  const auto reduce = [&](Region first, Region second) { T::reduce(both, {first, second}, combine, {dim}); };
  const auto scan = [&](Region first, Region second) { T::scan(both, {first, second}, combine, {dim, flag}); };
  spend(product(shape) * 16);
  choose_.one_of({{2, [&] { with_indices(1, search); }},
                  {1, [&] { with_indices(shape[dim], sort); }},
                  {1, [&] { with_indices(choose_.between(1, shape[dim]), top_k); }},
                  {1, [&] { with_indices(1, reduce); }},
                  {1, [&] { with_indices(shape[dim], scan); }}});
}

}  // namespace tilejit::fuzz
