#include "sampling/candidates.hpp"

#include <limits>
#include <numbers>

#include "float_keys.hpp"

namespace tilejit::kernels {
namespace {

/// The bits of an f32 that a logit's dtype lacks.
int unused_bits(DType dtype) { return dtype == T::bf16 ? 16 : dtype == T::f16 ? 13 : 0; }

/// The place where the running sum of `weights` passes the share `uniform` of their total. Whatever the rounding, its
/// weight is above 0.
T::Expr pick(const T::Tile& weights, const T::Expr& uniform) {
  const int count = weights.shape()[0];
  const auto sums = T::alloc_fragment({count}, T::f32, "sums"), total = T::alloc_fragment({1}, T::f32, "total");
  const auto places = T::alloc_fragment({count}, T::i32, "places"), last = T::alloc_fragment({1}, T::i32, "last");
  T::cumsum(weights, sums);
  T::reduce_max(sums, total);
  for (auto i : T::Parallel(count))
    places(i) = T::select(weights(i) > 0 && sums(i) - weights(i) <= uniform * total(0), i, 0);
  T::reduce_max(places, last);
  return last(0);
}

}  // namespace

Candidates::Candidates(const TokenGroups& groups, const Source& source)
    : groups_(groups),
      source_(source),
      places_(source.tops.shape()[0]),
      to_base_2_(T::alloc_var(T::f32, std::numbers::log2e_v<float> / source.temperature, "to_base_2")),
      floor_(T::alloc_var(T::i32, key_of(-T::infinity(T::f32)) + 1, "floor")),
      least_weight_(T::alloc_var(T::f32, 0, "least_weight")),
      listed_(T::alloc_var(T::i32, 0, "listed")),
      list_(T::alloc_shared({places_}, T::i32, "list")),
      masses_(T::alloc_shared({places_}, T::f32, "masses")) {}

T::Expr Candidates::key_of(const T::Expr& logit) const {
  return key_of_number(T::cast(T::f32, logit)) >> unused_bits(source_.logits.dtype());
}

T::Expr Candidates::weight_of(const T::Expr& logit) const {
  // Comparing first serves a top of +inf, and a temperature whose inverse is.
  const auto weight = T::select(logit == source_.top, 1, T::exp2((logit - source_.top) * to_base_2_));
  return T::select(is_kept(logit) & (weight >= least_weight_), weight, 0);
}

void Candidates::keep_top_k(const T::Expr& k) {
  // The k-th largest of the groups' tops is a first floor, and leaves about k groups.
  T::If(k <= groups_.count, [&] {
    raise_floor(k, [&](const Count& count) {
      for (auto i : T::Parallel(places_)) count(source_.tops(i), 1);
    });
  });
  list_groups();
  raise_floor(k, [&](const Count& count) { count_candidates(count, [](const T::Expr& /*logit*/) { return 1; }); });
}

void Candidates::keep_top_p(const T::Expr& p) {
  const T::Expr total = weigh();
  // All the tokens that are lighter than this have less than the share that is cut.
  raise_floor_to_weight((1 - p) * total / (groups_.count * groups_.size));
  list_groups();
  // Sums of integers don't depend on the order of the atomics.
  constexpr float whole = 1 << 30;
  const T::Expr unit = T::alloc_var(T::f32, whole / total, "unit");
  raise_floor(T::max(T::cast(T::i32, p * whole), 1), [&](const Count& count) {
    count_candidates(count, [&](const T::Expr& logit) { return T::cast(T::i32, T::round(weight_of(logit) * unit)); });
  });
}

void Candidates::keep_min_p(const T::Expr& p) {
  least_weight_ = p;
  raise_floor_to_weight(p);
}

/// Stops a little short, so that no rounding drops a token of that weight.
void Candidates::raise_floor_to_weight(const T::Expr& weight) {
  const auto logit = source_.top + (T::log2(weight) - 0.1F) / to_base_2_;
  T::If(logit == logit, [&] { floor_ = T::max(floor_, key_of(logit) - 1); });
}

// Radix select: each round makes a histogram of the keys from the floor to `span` above it, and narrows them to one
// bin.
void Candidates::raise_floor(const T::Expr& wanted, const std::function<void(const Count&)>& count_all) {
  const int bins = groups_.threads, digit_bits = std::countr_zero(static_cast<unsigned>(bins));
  const auto counts = T::alloc_shared({bins}, T::i32, "counts"), found = T::alloc_shared({2}, T::i32, "found");
  const auto own = T::alloc_fragment({bins}, T::i32, "own"), from_top = T::alloc_fragment({bins}, T::i32, "from_top");
  const auto above_floor = [&](const T::Expr& logit) {
    return T::cast(T::u32, key_of(logit)) - T::cast(T::u32, floor_);
  };
  auto span = T::alloc_var(T::u32, above_floor(source_.top), "span");
  auto missing = T::alloc_var(T::i32, wanted, "missing");
  T::While([&] { return span > 0; },
           [&] {
             const T::Expr shift = T::max(32 - digit_bits - T::count_leading_zeros(span), 0);
             T::clear(counts);
             count_all([&](const T::Expr& logit, const T::Expr& amount) {
               T::If((above_floor(logit) <= span) & (amount > 0),
                     [&] { T::atomic_add(counts((above_floor(logit) >> shift) % bins), amount); });
             });
             T::copy(counts, own);
             T::cumsum(own, from_top, {.reverse = true});
             for (auto bin : T::Parallel(bins)) {
               // True of just one bin: the lowest, if there is too little.
               T::If((from_top(bin) >= missing || bin == 0) && from_top(bin) - own(bin) < missing, [&] {
                 found(0) = bin;
                 found(1) = from_top(bin) - own(bin);
               });
             }
             const auto rise = T::cast(T::u32, found(0)) << shift;
             floor_ = T::cast(T::i32, T::cast(T::u32, floor_) + rise);
             span = T::min(span - rise, (1U << shift) - 1);
             missing -= found(1);
           });
}

// The floor only rises, so an older list is still right. One that fits a tile costs no more to read than a shorter one.
void Candidates::list_groups() {
  T::If(listed_ == 0 || listed_ > groups_.together(groups_.threads), [&] { list_groups_anew(); });
}

void Candidates::list_groups_anew() {
  const auto is_listed = T::alloc_fragment({places_}, T::i32, "is_listed");
  const auto ranks = T::alloc_fragment({places_}, T::i32, "ranks"), count = T::alloc_shared({1}, T::i32, "count");
  for (auto i : T::Parallel(places_)) is_listed(i) = is_kept(source_.tops(i));
  T::cumsum(is_listed, ranks);
  for (auto i : T::Parallel(places_)) {
    T::If(is_listed(i) != 0, [&] { list_(ranks(i) - 1) = i; });
    T::If(i == places_ - 1, [&] { count(0) = ranks(i); });
  }
  listed_ = count(0);
}

void Candidates::for_each_tile(const std::function<void(const T::Tile&, const T::Expr&)>& visit) const {
  const int together = groups_.together(groups_.threads);
  for (auto round : T::Serial(T::ceildiv(listed_, together))) {
    const T::Tile logits = groups_.alloc(groups_.threads, "logits");
    const auto first = round * together;
    for (auto [i, j] : T::Parallel(together, groups_.size)) {
      const auto is_listed = first + i < listed_;
      logits(i, j) = source_.logits(source_.row, T::select(is_listed, list_(first + i), -1) * groups_.size + j);
      logits(i, j) = T::select(is_listed, logits(i, j), -T::infinity(T::f32));
    }
    visit(logits, first);
  }
}

void Candidates::count_candidates(const Count& count, const std::function<T::Expr(const T::Expr&)>& amount_of) const {
  for_each_tile([&](const T::Tile& logits, const T::Expr& /*first*/) {
    for (auto [i, j] : T::Parallel(logits.shape()[0], groups_.size)) count(logits(i, j), amount_of(logits(i, j)));
  });
}

T::Expr Candidates::weigh(const Reweigh& reweigh) {
  list_groups();
  T::clear(masses_);
  for_each_tile([&](const T::Tile& tile, const T::Expr& first) {
    const int together = tile.shape()[0];
    for (auto [i, j] : T::Parallel(together, groups_.size)) {
      const auto weight = weight_of(tile(i, j));
      tile(i, j) = reweigh ? T::select(weight > 0, reweigh(weight, list_(first + i) * groups_.size + j), 0) : weight;
    }
    const auto sums = T::alloc_fragment({together}, T::f32, "group_sums");
    T::reduce_sum(tile, sums);
    T::copy(sums, masses_(first));
  });
  const auto total = T::alloc_fragment({1}, T::f32, "total");
  T::reduce_sum(masses_, total);
  return total(0);
}

T::Expr Candidates::draw(const T::Expr& for_group, const T::Expr& for_token, const Reweigh& reweigh) const {
  const T::Expr first = list_(pick(masses_, for_group)) * groups_.size;
  const auto weights = T::alloc_fragment({groups_.size}, T::f32, "weights");
  for (auto j : T::Parallel(groups_.size)) {
    const auto weight = weight_of(T::cast(T::f32, source_.logits(source_.row, first + j)));
    weights(j) = reweigh ? reweigh(weight, first + j) : weight;
  }
  return first + pick(weights, for_token);
}

}  // namespace tilejit::kernels
