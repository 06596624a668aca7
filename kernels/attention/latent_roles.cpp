#include "attention/latent_roles.hpp"

namespace tilejit::kernels {
namespace {

class LatentRoles {
 public:
  LatentRoles(const Heads& heads, const TileShape& tile) : heads_(heads), tile_(tile) {}

  void load(const PagedPiece& piece) const {
    T::acquire(queries_);
    piece.load_queries(q_, half);
    T::commit(queries_);
    for (auto step : T::Serial(piece.steps()))
      piece.tensors.cache.load({&front_, &back_}, piece.keys, piece.first_key(step));
  }

  void score(const PagedPiece& piece) const {
    const RunningScores running(heads_, piece.tensors.inputs, tile_, piece.rows.key_head);
    const T::Tile q_front = T::alloc_fragment({tile_.rows, half}, heads_.dtype, "q_front");
    piece.load_queries(q_front, 0);
    const auto lacks_page = piece.lacks_page(scoring_threads);
    piece.add_sinks(running);
    T::wait(queries_);
    for (auto step : T::Serial(piece.steps())) {
      T::wait(front_.channel);
      T::gemm(q_front, front_.tile, running.scores, {.transpose_b = true, .clear_accum = true});
      T::wait(back_.channel);
      T::gemm(q_, back_.tile, running.scores, {.transpose_b = true});
      T::If(step > 0, [&] { give_turn(); });
      for (const KeyColumns* part : {&front_, &back_}) T::release(part->channel);

      running.adjust(piece.step_at(piece.first_key(step), running.scores, lacks_page, false, nullptr));
      running.softmax.update(running.scores);
      T::acquire(weighted_);
      T::copy(running.scores, weights_);
      for (auto i : T::Parallel(tile_.rows)) decay_(i) = running.softmax.decay(i);
      T::commit(weighted_);
    }
    T::If(piece.steps() > 0, [&] { give_turn(); });
    T::release(queries_);

    piece.spoil_if_bad(running.softmax);
    T::acquire(finished_);
    for (auto i : T::Parallel(tile_.rows)) shares_(i) = blocks::OnlineSoftmax::share_of(running.softmax.total(i));
    T::commit(finished_);
    piece.store(running.softmax);
  }

  void mix(const PagedPiece& piece) const {
    const T::Tile front = T::alloc_fragment({tile_.rows, half}, T::f32, "out_front");
    const T::Tile back = T::alloc_fragment({tile_.rows, half}, T::f32, "out_back");
    const auto scale_by = [&](const T::Tile& shared) {
      const T::Tile factors = T::alloc_fragment({tile_.rows}, T::f32, "factors");
      T::copy(shared, factors);
      for (const T::Tile& sums : {back, front}) {
        for (auto [i, j] : T::Parallel(tile_.rows, half))
          T::If(factors(i) != 1, [&, i = i, j = j] { sums(i, j) *= factors(i); });
      }
    };
    T::clear(front);
    T::clear(back);
    for ([[maybe_unused]] auto step : T::Serial(piece.steps())) {
      T::wait(weighted_);
      scale_by(decay_);
      T::wait(back_.channel);
      T::wait(front_.channel);
      T::wait(turn_);  // The next scores go first, or the tensor cores would idle during their softmax.
      T::release(turn_);
      T::gemm(weights_, back_.tile(T::all, T::slice(0, half)), back);
      T::gemm(weights_, front_.tile, front);
      for (const T::Channel& channel : {back_.channel, front_.channel, weighted_}) T::release(channel);
    }
    T::wait(finished_);
    scale_by(shares_);
    T::release(finished_);
    piece.store(front, 0);
    piece.store(back, half);
  }

  static constexpr int scoring_threads = 128;

 private:
  static constexpr int half = TileShape::latent_values / 2, rest = TileShape::latent_keys - TileShape::latent_values;

  void give_turn() const {
    T::acquire(turn_);
    T::commit(turn_);
  }

  const Heads& heads_;
  const TileShape tile_;
  // Shared memory has no room for three tiles of keys. So their columns come in parts, each refilled once it is free.
  const KeyColumns front_{"front", heads_.dtype, tile_.columns, 0, half, 3};
  const KeyColumns back_{"back", heads_.dtype, tile_.columns, half, half + rest, 2};
  const T::Tile q_ =
      T::alloc_shared({tile_.rows, half + rest}, heads_.dtype, "q_tile");  ///< The front is in registers.
  const T::Tile weights_ = T::alloc_shared({tile_.rows, tile_.columns}, heads_.dtype, "weights");
  const T::Tile decay_ = T::alloc_shared({tile_.rows}, T::f32, "decay"),
                shares_ = T::alloc_shared({tile_.rows}, T::f32, "shares");
  const T::Channel queries_{"queries", {q_}}, weighted_{"weighted", {weights_, decay_}};
  const T::Channel finished_{"finished", {shares_}}, turn_{"turn"};
};

}  // namespace

void attend_by_roles(const Heads& heads, const TileShape& tile, const PieceWalk& for_each_piece) {
  const LatentRoles roles(heads, tile);
  const auto add_role = [&](const char* name, int threads, bool leads, const auto& work) {
    T::Role(name, {.threads = threads}, [&] { for_each_piece(leads, work); });
  };
  add_role("scores", LatentRoles::scoring_threads, true, [&](const PagedPiece& piece) { roles.score(piece); });
  add_role("mixer", 256, false, [&](const PagedPiece& piece) { roles.mix(piece); });
  add_role("loader", 128, false, [&](const PagedPiece& piece) { roles.load(piece); });
}

}  // namespace tilejit::kernels
