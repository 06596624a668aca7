#include "compiler/lower/words.hpp"

#include <bit>
#include <optional>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/simplify.hpp"

namespace tilejit::lower {
namespace {

using namespace ir;

Expr word_constant(std::int64_t bits) { return constant(DType::u32, static_cast<std::uint32_t>(bits)); }
Expr on_words(Op op, const Expr& left, const Expr& right) { return ir::apply(op, {left, right}); }
Expr shifted_left(const Expr& word, int count) { return on_words(Op::shift_left, word, word_constant(count)); }

class WordBuilder {
 public:
  /// The sum of each lane's value, shifted to its place. One that is negative or too large disturbs its neighbours.
  struct Word {
    Expr bits;
    Interval range;  ///< Of a lane.
  };

  WordBuilder(const Var& lane, int width)
      : lane_(lane), width_(width), count_(32 / width), first_(simplify(ref(lane) / count_ * count_)) {}

  Expr word_of(const Expr& value) {
    if (value->op != Op::cast || !is_integer(value->dtype)) return nullptr;
    const std::optional<Word> word = build(value->operands[0]);
    if (!word || !unpacks_) return nullptr;
    Expr bits = word->bits;
    if (!fits(word->range)) {
      // In excess-half form no lane is negative, and the top bit is all that differs.
      const std::int64_t half = std::int64_t{1} << (width_ - 1);
      if (!fits({word->range.min + half, word->range.max + half})) return nullptr;
      bits = on_words(Op::bit_xor, on_words(Op::add, bits, in_each(half)), in_each(half));
    }
    return bits;
  }

 private:
  bool fits(Interval range) const { return range.min >= 0 && range.max < std::int64_t{1} << width_; }
  Expr in_each(std::int64_t value) const { return word_constant(value * (width_ == 8 ? 0x01010101 : 0x00010001)); }
  Expr in_lane(const Expr& expr, int place) const { return simplify(substitute(expr, lane_, first_ + place)); }

  std::optional<Word> build(const Expr& expr) {
    if (!is_integer(expr->dtype) || bits_of(expr->dtype) > 32) return std::nullopt;
    if (const auto value = as_integer(expr)) return Word{in_each(*value), {*value, *value}};
    std::optional<Word> word;
    if (expr->op == Op::cast) word = converted(expr);
    if (expr->op >= Op::add && expr->operands.size() == 2) word = combined(expr);
    if (word || bits_of(expr->dtype) > 8) return word;
    return as_narrow(expr->dtype, cast(DType::u32, expr), false);
  }

  std::optional<Word> converted(const Expr& expr) {
    const Expr& operand = expr->operands[0];
    if (!is_integer(operand->dtype)) return std::nullopt;
    if (bits_of(expr->dtype) < std::min(bits_of(operand->dtype), 9)) return as_narrow(expr->dtype, operand, true);
    const std::optional<Word> word = build(operand);
    return word && holds(expr->dtype, word->range) ? word : std::nullopt;
  }

  static bool holds(DType dtype, Interval range) {
    const std::int64_t count = std::int64_t{1} << bits_of(dtype), least = is_signed_integer(dtype) ? -count / 2 : 0;
    return range.min >= least && range.max < least + count;
  }

  Word as_narrow(DType dtype, const Expr& source, bool looks_inside) {
    const std::int64_t count = std::int64_t{1} << bits_of(dtype), half = count / 2;
    Word low = looks_inside ? masked(source, count - 1) : keeping(side_by_side(source), count - 1);
    if (!is_signed_integer(dtype)) return low;
    return {on_words(Op::subtract, on_words(Op::bit_xor, low.bits, in_each(half)), in_each(half)), {-half, half - 1}};
  }

  std::optional<Word> combined(const Expr& expr) {
    const std::int64_t number = as_integer(expr->operands[1]).value_or(-1);
    const bool is_modulus =
        expr->op == Op::floor_mod && number > 0 && std::has_single_bit(static_cast<std::uint64_t>(number));
    if (const std::int64_t mask = is_modulus ? number - 1 : number;
        (expr->op == Op::bit_and || is_modulus) && fits({mask, mask}))
      return masked(expr->operands[0], mask);
    const std::optional<Word> a = build(expr->operands[0]), b = a ? build(expr->operands[1]) : std::nullopt;
    if (!b) return std::nullopt;
    Word word;
    if (expr->op == Op::add) {
      word = {on_words(Op::add, a->bits, b->bits), {a->range.min + b->range.min, a->range.max + b->range.max}};
    } else if (expr->op == Op::subtract) {
      word = {on_words(Op::subtract, a->bits, b->bits), {a->range.min - b->range.max, a->range.max - b->range.min}};
    } else if (number >= 0 && (expr->op == Op::multiply || (expr->op == Op::shift_left && number < width_))) {
      const std::int64_t factor = expr->op == Op::multiply ? number : 1 << number;
      word = {on_words(Op::multiply, a->bits, word_constant(factor)), {a->range.min * factor, a->range.max * factor}};
    } else if ((expr->op == Op::bit_or || expr->op == Op::bit_xor) && fits(a->range) && fits(b->range)) {
      const auto both = static_cast<std::uint64_t>(a->range.max | b->range.max);
      word = {on_words(expr->op, a->bits, b->bits), {0, static_cast<std::int64_t>(std::bit_ceil(both + 1)) - 1}};
    }
    return word.bits && holds(expr->dtype, word.range) && holds(DType::i32, word.range) ? std::optional(word)
                                                                                        : std::nullopt;
  }

  Word keeping(const Expr& bits, std::int64_t mask) const {
    return {on_words(Op::bit_and, bits, in_each(mask)), {0, mask}};
  }

  Word masked(const Expr& source, std::int64_t mask) {
    if (const Expr word = fields_in_place(source, mask)) return keeping(word, mask);
    if (const Expr fields = spread_fields(source, mask)) return keeping(fields, mask);
    const std::optional<Word> word = build(source);
    return keeping(word && fits(word->range) ? word->bits : side_by_side(source), mask);
  }

  /// The low bits of each lane's value.
  Expr side_by_side(const Expr& source) const {
    Expr bits = word_constant(0);
    for (int place = 0; place < count_; ++place) {
      const Expr own =
          on_words(Op::bit_and, cast(DType::u32, in_lane(source, place)), word_constant((1 << width_) - 1));
      bits = on_words(Op::bit_or, bits, shifted_left(own, place * width_));
    }
    return bits;
  }

  /// A 32-bit integer that is shifted down to each lane's field.
  struct Shifted {
    Expr whole, integer, shift;
  };

  static std::optional<Shifted> as_shifted(Expr source, int bits) {
    while (source->op == Op::cast && is_integer(source->operands[0]->dtype) && bits_of(source->dtype) >= bits &&
           bits_of(source->operands[0]->dtype) >= bits)
      source = source->operands[0];
    if (source->op != Op::shift_right || bits_of(source->dtype) != 32) return std::nullopt;
    const Expr& written = source->operands[1];
    const Expr shift = written->op == Op::cast ? written->operands[0] : written;
    if (shift->dtype != DType::i32 || range_of(shift).min < 0) return std::nullopt;
    return Shifted{source, source->operands[0], shift};
  }

  bool next_field_is(const Shifted& source, int place, int bits_further) const {
    return same(in_lane(source.integer, place), in_lane(source.integer, place + 1)) &&
           as_integer(simplify(in_lane(source.shift, place + 1) - in_lane(source.shift, place))) == bits_further;
  }

  static int bits_in(std::int64_t mask) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(mask))); }

  /// Where the lanes' fields lie as far apart in one unsigned integer as the lanes do, as in weights packed for this.
  Expr fields_in_place(const Expr& source, std::int64_t mask) {
    const std::optional<Shifted> shifted = as_shifted(source, bits_in(mask));
    if (!shifted || shifted->whole->dtype != DType::u32) return nullptr;
    for (int place = 0; place + 1 < count_; ++place) {
      if (!next_field_is(*shifted, place, width_)) return nullptr;
    }
    unpacks_ = true;
    return in_lane(shifted->whole, 0);
  }

  /// Where each two lanes shift neighbouring fields of one integer down. Bits outside the mask are left undefined.
  Expr spread_fields(const Expr& source, std::int64_t mask) {
    const int bits = bits_in(mask);
    const std::optional<Shifted> shifted = as_shifted(source, bits);
    if (!shifted || 2 * bits > width_) return nullptr;
    Expr pairs = word_constant(0);
    for (int place = 0; place < count_; place += 2) {
      if (!next_field_is(*shifted, place, bits)) return nullptr;
      const Expr pair =
          on_words(Op::bit_and, cast(DType::u32, in_lane(shifted->whole, place)), word_constant((1 << 2 * bits) - 1));
      pairs = on_words(Op::bit_or, pairs, shifted_left(pair, place * width_));
    }
    unpacks_ = true;
    return on_words(Op::bit_or, pairs, shifted_left(pairs, width_ - bits));
  }

  Var lane_;
  int width_;
  int count_;   ///< Lanes in a word.
  Expr first_;  ///< Of those.
  bool unpacks_ = false;
};

}  // namespace

Expr word_holding(const Expr& value, const Var& lane) {
  constexpr int most_nodes = 256;  // the result holds several copies
  const int width = bits_of(value->dtype);
  int nodes = 0;
  if ((width != 8 && width != 16) || (lane->range.max + 1) * width % 32 != 0 ||
      any_node(value, [&](const Expr& /*node*/) { return ++nodes > most_nodes; }))
    return nullptr;
  return WordBuilder(lane, width).word_of(value->op == Op::reinterpret ? value->operands[0] : value);
}

}  // namespace tilejit::lower
