// Declaring tiles, taking parts of them, and copying.
#include <fmt/format.h>

#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {
namespace {

constexpr int max_registers = 128;
/// Of the smallest target.
constexpr std::int64_t max_shared_bytes = std::int64_t{160} << 10;
/// Numbers below this are those of arguments.
constexpr int first_tile_memory = 1000;

bool contains(const Shape& outer, const Shape& inner) {
  return outer.size() >= inner.size() && std::equal(inner.rbegin(), inner.rend(), outer.rbegin(), std::less_equal{});
}

}  // namespace

Shape Generator::any_shape() {
  if (choose_.one_in(4)) return matrix_shape();
  const int rank = 1 + choose_.weighted({3, 8, 2, 1});
  Shape shape;
  for (int room = 2048; count_of(shape) < rank; room /= shape.front()) {
    int extent = choose_.one_in(2) ? choose_.pick({1, 2, 3, 5, 7, 12, 17, 20, 31, 33, 50, 100, 229})
                                   : choose_.pick({8, 4, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 320, 768});
    while (extent > room) extent /= 2;
    shape.insert(shape.begin(), extent);
  }
  return shape;
}

Shape Generator::matrix_shape() {
  const int for_warpgroups = 64 * std::max(threads_ / 128, 1);
  const int other = choose_.pick({64, 64, 64, 128, 128, 16, 32, 48, threads_ / 2});
  const int rows = choose_.one_in(tidiness_ > 1 ? 4 : 2) ? other : for_warpgroups;
  int columns = choose_.pick({8, 16, 16, 24, 32, 32, 32, 40, 48, 64, 64, 64, 88, 96, 128, 128, 256});
  while (rows * columns > max_registers * threads_ || rows * columns > 192 * 96) columns = round_up(columns / 2, 8);
  return choose_.one_in(6) ? Shape{columns, rows} : Shape{rows, columns};
}

Generator::Wish Generator::any_wish(const Shape& shape, double limit) {
  return {shape, any_dtype(), choose_.pick({Space::fragment, Space::shared}), limit};
}

Window Generator::declare(const Wish& wish, std::vector<T::Tile>* handles) {
  const bool is_shared = wish.space == Space::shared;
  const std::int64_t elements = product(wish.shape);
  spend(elements);
  require(is_shared || elements <= std::int64_t{max_registers} * threads_);
  // One statement may send two tiles through shared memory of the compiler's own.
  shared_bytes_ += is_shared ? elements * size_of(wish.dtype) : 0;
  largest_tile_bytes_ = std::max(largest_tile_bytes_, elements * std::max(size_of(wish.dtype), 2));
  require((shared_bytes_ + 2 * largest_tile_bytes_) * options_.teams <= max_shared_bytes);

  const std::string name = fmt::format("{}{}", is_shared ? 's' : 'f', tiles_made_);
  const T::Tile tile =
      is_shared ? T::alloc_shared(wish.shape, wish.dtype, name) : T::alloc_fragment(wish.shape, wish.dtype, name);
  if (handles) handles->push_back(tile);
  const auto swizzle = [&] {
    const bool has_panels = wish.shape.size() > 1 && wish.shape.rbegin()[1] % 8 == 0;
    const int bytes = std::gcd(choose_.pick({1, 32, 64, 128}), wish.shape.back() * size_of(wish.dtype));
    T::annotate_swizzle(tile, has_panels && bytes >= 32 ? bytes : 0);
  };
  choose_.one_of({{8 * tidiness_, [] {}},
                  {is_shared ? 1 : 0, swizzle},
                  {1, [&] { is_shared ? swizzle() : annotate_layout(tile); }}});
  return {tile, first_tile_memory + tiles_made_++, wish.space, whole_axes(wish.shape), wish.limit, wish.shape};
}

void Generator::annotate_layout(const T::Tile& fragment) {
  const Shape shape = fragment.shape();
  Shape covered(shape.size(), 1);
  T::FragmentLayout layout;
  const auto add = [&](std::vector<T::Digit>& digits, int extent, int dim) {
    const T::Digit digit{extent, dim, dim == T::replicated ? 0 : std::exchange(covered[dim], covered[dim] * extent)};
    digits.insert(choose_.one_in(4) ? digits.begin() : digits.end(), digit);
  };
  const int run = choose_.pick({1, 2, 3, 4, 8});
  add(layout.registers, run, choose_.below(count_of(shape)));
  for (int rest = threads_, factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) {
      const int dim = choose_.below(count_of(shape));
      add(layout.threads, factor, covered[dim] >= shape[dim] || choose_.one_in(10) ? T::replicated : dim);
    }
  }
  int registers = run;
  for (int dim = 0; dim < count_of(shape); ++dim) {
    const int extent = ceil_div(shape[dim], covered[dim]);
    add(layout.registers, extent, dim);
    registers *= extent;
  }
  if (registers <= max_registers / 2) T::annotate_layout(fragment, layout);
}

Shape Generator::enlarged(const Shape& shape) {
  if (!choose_.one_in(tidiness_ + 4)) return shape;
  Shape larger = shape;
  if (count_of(shape) < max_tile_rank && choose_.one_in(3)) {
    larger.insert(larger.begin(), choose_.pick({2, 1, 3}));
  } else {
    int& extent = larger[choose_.below(count_of(shape))];
    extent += choose_.pick({extent, extent, extent, 8, 16, 1});
  }
  return larger;
}

Window Generator::part_of(const Window& window, const Shape& shape) {
  const Shape outer = window.shape();
  std::vector<Axis> axes;
  for (const int extent : outer) {
    const int dim = count_of(axes) - count_of(outer) + count_of(shape);
    const int size = dim < 0 ? 0 : shape[dim];
    const int slack = extent - std::max(size, 1);
    const int step = slack == 0 || dim < 0 ? 1 : choose_.pick({size, size, 16, 8, 1});
    const int places = slack / step + 1;
    axes.push_back(
        {places == 1 ? Expr(0) : (choose_.one_in(3) ? index_below(places) : Expr(choose_.below(places))) * step, size});
  }
  return window.part(axes);
}

Window Generator::any_part_of(const Window& window) {
  Shape shape = window.shape();
  if (!choose_.one_in(2)) return window;
  if (shape.size() > 1 && choose_.one_in(4)) shape.erase(shape.begin());
  for (int& extent : shape) extent = choose_.pick({extent, extent, ceil_div(extent, 2), std::max(extent - 1, 1), 1});
  return part_of(window, shape);
}

Window Generator::kept(const Window& window) {
  tiles_.push_back(window);
  if (fuel_ > 0 && choose_.one_in(8)) {
    --fuel_;
    modify(window);
  }
  return window;
}

void Generator::copy(const Window& source, const Window& target) {
  const auto is_plain = [](const Window& side) {
    return std::ranges::none_of(side.axes, [](const Axis& axis) { return axis.valid.has_value(); });
  };
  if (source.memory != target.memory && is_plain(source) && is_plain(target) && choose_.one_in(8)) {
    in_parallel(source.shape(), [&](const Position& at) { target.at(at) = source.at(at); });
  } else {
    const bool pads = quirk(8);
    T::copy(source.region(), target.region(), {.pad = pads ? 1 : 0, .tma = !choose_.one_in(12)});
  }
  spend(product(source.shape()));
}

Window Generator::copied(const Window& source, const Wish& wish) {
  const Window target = declare(wish);
  const double bound = converted_bound(source.bound, source.dtype(), wish.dtype);
  if (bound <= wish.limit) {
    copy(choose_.one_in(3) ? maybe_ending_early(source) : source, target);
    return kept(target.with_bound(bound));
  }
  double tamed_bound = 0;
  in_parallel(wish.shape, [&](const Position& at) {
    const Value value = converted({source.at(at), source.bound}, wish.dtype, wish.limit);
    target.at(at) = value.expr;
    tamed_bound = value.bound;
  });
  return kept(target.with_bound(tamed_bound));
}

void Generator::load(const Window& target) {
  const Shape shape = target.shape();
  const DType other = any_dtype();
  const bool converts = converted_bound(target.bound, other, target.dtype()) <= target.bound && quirk(8);
  const DType dtype = converts ? other : target.dtype();
  const auto all_at_once = [&] { copy(maybe_ending_early(input(shape, dtype, target.bound)), target); };
  const auto page_by_page = [&] {
    const int rows = shape[0] / 2;
    for (const Expr page : T::Serial(2)) {
      scoped([&] {
        counters_.push_back({page, 2});
        std::vector<Axis> axes{{page * rows, rows}};
        for (int dim = 1; dim < count_of(shape); ++dim) axes.push_back({0, shape[dim]});
        const Window part = target.part(axes);
        copy(input(part.shape(), dtype, target.bound), part);
      });
    }
  };
  const int by_rows = shape.size() == 2 && target.bound >= 1 ? 1 : 0;
  choose_.one_of({{30, all_at_once},
                  {shape[0] % 2 == 0 ? 3 : 0, page_by_page},
                  {3 * by_rows, [&] { gather_rows(target, dtype); }},
                  {by_rows, [&] { load_windows(target); }},
                  {by_rows, [&] { load_from_address(target); }}});
}

Window Generator::loaded(const Wish& wish) {
  std::vector<Window> reusable;
  for (const std::vector<Window>* tiles : {&spares_, &tiles_}) {
    for (const Window& tile : *tiles) {
      const bool fits = tile.shape() == wish.shape && tile.dtype() == wish.dtype && tile.space == wish.space;
      if (fits && tile.bound <= wish.limit && (tiles == &spares_ || choose_.one_in(4))) reusable.push_back(tile);
    }
  }
  const double bound = std::min(wish.limit, choose_.pick({small, small, 64.0, large}));
  const Window tile =
      reusable.empty() ? declare({enlarged(wish.shape), wish.dtype, wish.space, bound}) : choose_.pick(reusable);
  load(tile);
  return part_of(kept(tile), wish.shape);
}

Window Generator::produce(const Wish& wish) {
  std::vector<Window> existing;
  for (const Window& tile : tiles_) {
    if (contains(tile.shape(), wish.shape)) existing.push_back(tile);
  }
  const bool is_matrix = wish.shape.size() == 2;
  const bool suits_tensor_cores = is_matrix && wish.shape[0] % 16 == 0 && wish.shape[1] % 8 == 0;
  const auto deeper = [&](int weight, const std::function<Window()>& make) {
    return std::pair<int, std::function<Window()>>(fuel_ > 0 ? weight : 0, [this, make] {
      --fuel_;
      return make();
    });
  };
  const Window tile = choose_.one_of<Window>({
      {wish.space == Space::shared ? 24 + 4 * tidiness_ : 6, [&] { return loaded(wish); }},
      {existing.empty() ? 0 : 3, [&] { return part_of(choose_.pick(existing), wish.shape); }},
      deeper(2, [&] { return copied(produce(any_wish(wish.shape)), wish); }),
      deeper(4, [&] { return computed(wish); }),
      deeper(2, [&] { return viewed(wish); }),
      {is_matrix && wish.shape[1] % 4 == 0 && wish.limit >= 16 ? (wish.limit == 16 ? 60 : 1) : 0,
       [&] { return unpacked(wish); }},
      deeper(2, [&] { return computed_with_others(wish); }),
      deeper(suits_tensor_cores ? 6 : static_cast<int>(is_matrix), [&] { return accumulated(wish, true); }),
      deeper(suits_tensor_cores ? 1 : 4, [&] { return accumulated(wish, false); }),
      deeper(product(wish.shape) <= 256 && count_of(wish.shape) < max_tile_rank ? (options_.cluster > 1 ? 30 : 10) : 0,
             [&] { return reduced(wish); }),
      deeper(product(wish.shape) <= 2048 ? 1 : 0, [&] { return scanned(wish); }),
  });
  return tile.bound <= wish.limit ? tile : copied(tile, wish);
}

Window Generator::obtain(const Wish& wish) {
  const Window tile = produce(wish);
  return tile.dtype() == wish.dtype && tile.space == wish.space ? tile : copied(tile, wish);
}

}  // namespace tilejit::fuzz
