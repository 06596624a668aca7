// Roles that each do work of their own, and pass tiles on through events or channels.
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

void Generator::roles() { choose_.one_in(2) ? roles_with_channels() : roles_with_events(); }

void Generator::roles_with_events() {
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

void Generator::roles_with_channels() {
  const int readers = choose_.between(1, 2), slots = choose_.between(1, 3), rounds = choose_.between(0, 5);
  std::vector<Window> tiles;
  std::vector<T::Tile> handles;
  choose_.repeat(2, [&] {
    const std::int64_t before = shared_bytes_;
    const bool is_operand = choose_.one_in(2);
    const Shape shape = is_operand ? matrix_shape() : any_shape();
    tiles.push_back(
        declare({shape, is_operand ? choose_.pick({T::f16, T::bf16}) : any_dtype(), Space::shared, small}, &handles));
    shared_bytes_ += (slots - 1) * (shared_bytes_ - before);
  });
  const T::Channel channel("", handles, {.slots = slots}), turn;
  const bool takes_turns = readers == 2 && choose_.one_in(2);

  const auto in_rounds = [&](const Action& body) {
    for (const Expr round : T::Pipelined(rounds, {.num_stages = choose_.pick({0, 0, 1, 2, 3})})) {
      scoped([&] {
        counters_.push_back({round, std::max(rounds, 1)});
        body();
      });
    }
  };
  const auto fill_slot = [&] {
    T::acquire(channel);
    for (const Window& tile : tiles) {
      const auto from_registers = [&] { copy(obtain({tile.shape(), tile.dtype(), Space::fragment, small}), tile); };
      choose_.one_of({{3, [&] { load(tile); }}, {1, from_registers}});
    }
    T::commit(channel);
  };
  const auto write = [&] {
    if (!choose_.one_in(4)) return fill_slot();
    T::If(condition(), [&] { scoped(fill_slot); }).Else([&] { scoped(fill_slot); });
  };
  const auto use = [&](const Window& tile) {
    const Shape shape = tile.shape();
    if (shape.size() != 2 || (tile.dtype() != T::f16 && tile.dtype() != T::bf16) || choose_.one_in(2))
      return store(tile);
    const Window squares = declare({{shape[0], shape[0]}, T::f32, Space::fragment, small * small * shape[1]});
    T::gemm(tile.region(), tile.region(), squares.region(), {.transpose_b = true, .clear_accum = true});
    store(squares);
  };
  const auto read = [&](int reader) {
    T::wait(channel);
    if (takes_turns) reader == 0 ? T::acquire(turn) : T::wait(turn);
    for (const Window& tile : tiles) use(tile);
    if (takes_turns) reader == 0 ? T::commit(turn) : T::release(turn);
    if (choose_.one_in(4)) statements();
    T::release(channel);
  };
  const int writer = choose_.below(readers + 1);
  for (int number = 0; number <= readers; ++number) {
    const int reader = number < writer ? number : number - 1;
    role([&] { in_rounds([&] { number == writer ? write() : read(reader); }); });
  }
}

}  // namespace tilejit::fuzz
