// Two roles that each do work of their own, and pass a tile from one to the other.
#include "fuzz/generator/generator.hpp"

namespace tilejit::fuzz {

void Generator::role(const Action& body) {
  threads_ = choose_.pick({128, 128, 128, 32, 64, 256});
  fuel_ = choose_.between(1, 4);
  const auto own_work = [&] {
    if (choose_.one_in(3)) statements();
  };
  T::Role("", {.threads = threads_}, [&] { scoped([&] { own_work(), body(), own_work(); }); });
  shared_bytes_ += 2 * largest_tile_bytes_;  // Roles don't share the compiler's own tiles.
}

void Generator::roles() {
  const Wish wish{any_shape(), any_dtype(), Space::shared, small};
  const Window tile = declare(wish);
  const int rounds = choose_.between(1, 4);
  const T::Event full("full"), free("free");

  // The tile may come from a tensor that the other role writes as another argument, with a plane for each round.
  Shape planes = wish.shape;
  planes.insert(planes.begin(), rounds);
  fuel_ = 0;
  const auto source = choose_.one_in(3) ? std::optional(tensor(planes, wish.dtype, Use::write, 0, 1)) : std::nullopt;
  const auto plane_of = [&](const Window& window, const Expr& round) {
    std::vector<Axis> axes{{round}};
    for (const int extent : wish.shape) axes.push_back({0, extent});
    return window.part(axes);
  };
  const auto in_rounds = [&](const std::function<void(const Expr&)>& body) {
    for (const Expr round : T::Pipelined(rounds, {.num_stages = choose_.pick({0, 2, 3})})) {
      scoped([&] {
        counters_.push_back({round, rounds});
        body(round);
      });
    }
  };
  const auto give = [&](const Expr& round) {
    if (source) {
      copy(plane_of(*source, round + choose_.pick({0, 0, 1, -1})), tile);
    } else {
      choose_.one_of({{1, [&] { load(tile); }}, {2, [&] {
                                                   copy(obtain({wish.shape, wish.dtype, Space::fragment, small}), tile);
                                                 }}});
    }
    T::set(full);
    T::wait(free);
  };
  const auto take = [&](const Expr& round) {
    T::wait(full);
    tiles_.push_back(tile);
    if (choose_.one_in(2)) statements();
    source ? copy(tile, plane_of(same_view(*source), round)) : store(tile);
    T::set(free);
  };
  const bool giver_is_first = choose_.one_in(2);
  for (const bool gives : {giver_is_first, !giver_is_first}) role([&] { gives ? in_rounds(give) : in_rounds(take); });
}

}  // namespace tilejit::fuzz
