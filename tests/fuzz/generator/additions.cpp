// Tiles that are added to tensors, which TMA or vector atomics may do.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::add_to_tensor() {
  const Window source = choose_.one_of<Window>({{2, [&] { return accumulated(any_wish(matrix_shape()), true); }},
                                                {1, [&] { return produce(any_wish(any_shape(), small)); }}});
  const int times = choose_.between(1, 2);
  const auto add = [&] {
    const double largest = 2 + (source.bound + 1) * times * runs();
    const DType narrow = choose_.pick({T::f32, T::f16, T::bf16});
    const DType dtype = largest <= exact_limit(narrow) ? narrow : T::f32;
    require(largest <= exact_limit(dtype));
    const Window target = tensor(source.shape(), dtype, Use::share, 0, 2);
    const auto as_tile = [&] { T::atomic_add(maybe_ending_early(target).region(), source.region()); };
    const auto as_loop = [&](bool computes) {
      in_parallel(source.shape(), [&](const Position& at) {
        const Expr value = T::cast(dtype, source.at(at));
        T::atomic_add(target.at(at), computes ? value + 1 : value);
      });
    };
    for (int time = 0; time < times; ++time) choose_.one_of({{2, as_tile}, {1, [&] { as_loop(choose_.one_in(2)); }}});
  };
  choose_.one_of({{1, add}, {fuel_ > 0 ? 1 : 0, [&] { --fuel_, under_control(add); }}});
}

}  // namespace tilejit::fuzz
