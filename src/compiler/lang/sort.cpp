// Sorting and top-k by a bitonic network, on unsigned keys that order as the values do.
#include <bit>
#include <tilejit/lang/collectives.hpp>

#include "base/math.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/regions.hpp"
#include "compiler/lang/views.hpp"

namespace tilejit::lang {
namespace {

ir::Expr low_ones(int count, DType dtype) {
  return ir::integer(static_cast<std::int64_t>(~Bits{0} >> (64 - count)), dtype);
}

/// Turns values into keys and back.
class KeyCode {
 public:
  KeyCode(DType dtype, bool descending)
      : dtype_(is_packed(dtype) || dtype == e8m0 || dtype == boolean ? arithmetic_type(dtype) : dtype),
        descending_(descending) {}

  int bits() const { return bits_of(dtype_); }

  ir::Expr encode(const ir::Expr& value) const {
    const ir::Expr pattern = to_bits(ir::cast(dtype_, value)), number = ir::cast(arithmetic_type(dtype_), value);
    ir::Expr key = pattern ^ flipped_bits(ir::less_equal(sign(), pattern));
    if (is_float(dtype_)) key = ir::select(ir::equal(number, number), key, all());
    return descending_ ? key ^ all() : key;
  }

  ir::Expr decode(const ir::Expr& word) const {
    const ir::Expr key = descending_ ? ir::cast(word_type(), word) ^ all() : ir::cast(word_type(), word);
    return from_bits(dtype_, key ^ flipped_bits(ir::less(key, sign())));
  }

 private:
  DType word_type() const { return bits() == 64 ? u64 : u32; }
  ir::Expr all() const { return low_ones(bits(), word_type()); }
  ir::Expr sign() const { return ir::constant(word_type(), Bits{1} << (bits() - 1)); }

  ir::Expr flipped_bits(const ir::Expr& is_negative) const {
    if (is_float(dtype_)) return ir::select(is_negative, all(), sign());
    return is_signed_integer(dtype_) ? sign() : ir::integer(0, word_type());
  }

  DType dtype_;
  bool descending_;
};

/// Brings the least keys of each row to its start, in order. An element is one word, or a key and then its position.
class BitonicNetwork {
 public:
  BitonicNetwork(const Operation& operation, const std::vector<DType>& dtypes, std::vector<int> shape, int dim)
      : operation_(operation),
        dtypes_(dtypes),
        shape_(std::move(shape)),
        dim_(dim),
        words_(make_words()),
        spare_(make_words()) {}

  void fill(const std::function<Position(const Position&)>& element_at) {
    operation_.in_parallel(shape_, [&](const Position& at) { store(words_, at, element_at(at)); });
  }

  Position element(const Position& at) const {
    Position words;
    for (const ir::Region& word : words_) words.push_back(operation_.read(word, at));
    return words;
  }

  /// Sorts runs of `count`, rising in the lower half and falling in the upper. The lesser of two elements half a row
  /// apart are then the least of both runs, as a bitonic run.
  void select_least(int count) {
    for (int run = 2; run <= count; run *= 2) merge(run, run < count ? run : std::max(shape_[dim_] / 2, count));
    while (shape_[dim_] > count) {
      const int half = shape_[dim_] /= 2;
      spare_ = make_words();
      exchange([&](const ir::Expr& index) { return index + half; },
               [](const ir::Expr& /*index*/) { return ir::boolean(true); });
      spare_ = make_words();
      merge(count, std::max(half / 2, count));
    }
  }

 private:
  using OfIndex = std::function<ir::Expr(const ir::Expr&)>;

  std::vector<ir::Region> make_words() const {
    std::vector<ir::Region> words;
    for (const DType dtype : dtypes_) words.push_back(operation_.temporary("keys", dtype, shape_));
    return words;
  }

  void store(const std::vector<ir::Region>& words, const Position& at, const Position& values) const {
    for (std::size_t word = 0; word < words.size(); ++word) operation_.write(words[word], at, values[word]);
  }

  /// Sorts bitonic runs. Those whose index has the bit `falls` set, fall.
  void merge(int run, int falls) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      exchange([&](const ir::Expr& index) { return index ^ ir::integer(distance); },
               [&](const ir::Expr& index) { return ir::equal(index / distance % 2, index / falls % 2); });
    }
  }

  void exchange(const OfIndex& partner, const OfIndex& wants_less) {
    operation_.in_parallel(shape_, [&](const Position& at) {
      const Position own = element(at), other = element(with_index(at, dim_, partner(at[dim_])));
      ir::Expr is_less = ir::less(own[0], other[0]);
      if (own.size() > 1) is_less = ir::select(ir::equal(own[0], other[0]), ir::less(own[1], other[1]), is_less);
      const ir::Expr keeps = ir::equal(ir::cast(i32, is_less), ir::cast(i32, wants_less(at[dim_])));
      Position chosen;
      for (std::size_t word = 0; word < own.size(); ++word) chosen.push_back(ir::select(keeps, own[word], other[word]));
      store(spare_, at, chosen);
    });
    std::swap(words_, spare_);
  }

  const Operation& operation_;
  std::vector<DType> dtypes_;
  std::vector<int> shape_;
  int dim_;
  std::vector<ir::Region> words_;
  std::vector<ir::Region> spare_;
};

/// With `is_partial`, the targets may be shorter than the source.
void sort_into(const Operation& operation, const Region& from, const Region& to_values, const Region* to_indices,
               SortOptions options, bool is_partial) {
  const ir::Region source = operation.tile_region(Access::box(from)),
                   values = operation.tile_region(Access::box(to_values));
  const ir::Region indices = to_indices != nullptr ? operation.tile_region(Access::box(*to_indices)) : values;
  const int dim = operation.dimension(source, options.dim);
  std::vector<int> shape = ir::shape_of(source);
  const int extent = shape[dim];
  if (const std::vector<int> given = ir::shape_of(values); is_partial && given.size() == shape.size())
    shape[dim] = std::min(extent, given[dim]);
  for (const ir::Region* target : {&values, &indices}) {
    if (ir::shape_of(*target) == shape) continue;
    fail_at(operation.where, "{}: {} but {}; the shapes must match{}.", operation.name, describe_shape(source),
            describe_shape(*target), is_partial ? ", but for one shorter extent of both targets along dim" : "");
  }
  if (to_indices != nullptr) operation.check_holds_positions(indices, extent);

  // A position rides in the low bits of its key where it fits. That breaks ties, and costs no second comparison.
  std::vector<int> padded = shape;
  padded[dim] = static_cast<int>(std::bit_ceil(unsigned(extent)));
  const KeyCode code(source.buffer->dtype, options.descending);
  const int position_bits = to_indices != nullptr ? std::max(std::countr_zero(unsigned(padded[dim])), 1) : 0;
  const bool is_one_word = code.bits() + position_bits <= 64;
  const DType word = code.bits() + position_bits <= 32 ? u32 : u64;
  const ir::Expr shift = ir::integer(is_one_word ? position_bits : 0, word);

  BitonicNetwork network(operation, is_one_word ? std::vector{word} : std::vector{word, i32}, padded, dim);
  network.fill([&](const Position& at) {
    const ir::Expr key = ir::cast(
        word, operation.tracer.named(
                  "key",
                  code.encode(operation.read(
                      source, with_index(at, dim, ir::simplify(ir::minimum(at[dim], ir::integer(extent - 1)))))),
                  operation.where));
    const ir::Expr or_last =
        ir::select(ir::simplify(ir::less(at[dim], ir::integer(extent))), key, low_ones(code.bits(), word));
    if (!is_one_word) return Position{or_last, at[dim]};
    return Position{to_indices == nullptr ? or_last
                                          : ir::apply(ir::Op::bit_or, {ir::apply(ir::Op::shift_left, {or_last, shift}),
                                                                       ir::cast(word, at[dim])})};
  });
  network.select_least(static_cast<int>(std::bit_ceil(unsigned(shape[dim]))));
  operation.in_parallel(shape, [&](const Position& at) {
    operation.write(values, at, code.decode(ir::apply(ir::Op::shift_right, {network.element(at)[0], shift})));
  });
  if (to_indices == nullptr) return;
  operation.in_parallel(shape, [&](const Position& at) {
    operation.write(indices, at, ir::cast(i32, network.element(at).back()) % padded[dim]);
  });
}

}  // namespace

void sort(const Region& source, const Region& values, SortOptions options, Location where) {
  sort_into({"sort", where}, source, values, nullptr, options, false);
}

void sort(const Region& source, const Region& values, const Region& indices, SortOptions options, Location where) {
  sort_into({"sort", where}, source, values, &indices, options, false);
}

void top_k(const Region& source, const Region& values, const Region& indices, FoldOptions options, Location where) {
  sort_into({"top_k", where}, source, values, &indices, {.dim = options.dim, .descending = true}, true);
}

}  // namespace tilejit::lang
