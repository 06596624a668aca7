#include <tilejit/lang/random.hpp>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/lang/arithmetic.hpp"
#include "compiler/lang/tracer.hpp"
#include "compiler/lang/types.hpp"

namespace tilejit::lang {
namespace {

using Words = std::array<ir::Expr, 4>;

ir::Expr low_word(const ir::Expr& value) { return ir::cast(u32, value); }
ir::Expr high_word(const ir::Expr& value) {
  return ir::cast(u32, ir::apply(ir::Op::shift_right, {value, ir::integer(32, u64)}));
}

/// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
Words philox_words(const Term& seed, const Term& subsequence, const Term& offset) {
  constexpr int rounds = 10;
  constexpr std::array<std::int64_t, 2> multipliers{0xD2511F53, 0xCD9E8D57}, key_steps{0x9E3779B9, 0xBB67AE85};
  const Location where = seed.where;
  Tracer& tracer = Tracer::current(where);
  tracer.require_kernel("philox", where);
  const auto wide = [&](const Term& term) {
    require_integers("philox", seed, term);
    return tracer.named("philox_input", ir::cast(u64, term.node), where);
  };
  const ir::Expr key = wide(seed), stream = wide(subsequence), count = wide(offset);
  Words words{low_word(count), high_word(count), low_word(stream), high_word(stream)};
  for (int round = 0; round < rounds; ++round) {
    const auto product = [&](std::size_t pair) {
      return tracer.named("product", ir::cast(u64, words[2 * pair]) * ir::integer(multipliers[pair], u64), where);
    };
    const ir::Expr first = product(0), second = product(1);
    words = {high_word(second) ^ words[1] ^ (low_word(key) + ir::integer(round * key_steps[0], u32)), low_word(second),
             high_word(first) ^ words[3] ^ (high_word(key) + ir::integer(round * key_steps[1], u32)), low_word(first)};
  }
  return words;
}

ir::Expr word_at(const Operand& seed, const Operand& subsequence, const Operand& index) {
  const Term position = term_of(index);
  require_integers("philox", position, position);
  const ir::Expr number = promoted(position);
  const Words words = philox_words(term_of(seed), term_of(subsequence), {number / 4});
  ir::Expr word = words.back();
  for (int other = 2; other >= 0; --other)
    word = ir::select(ir::equal(number % 4, ir::integer(other, number->dtype)), words[other], word);
  return word;
}

}  // namespace

std::array<Expr, 4> philox(const Operand& seed, const Operand& subsequence, const Operand& offset) {
  const Words words = philox_words(term_of(seed), term_of(subsequence), term_of(offset));
  return {Access::expr(words[0]), Access::expr(words[1]), Access::expr(words[2]), Access::expr(words[3])};
}

Expr random_bits(const Operand& seed, const Operand& subsequence, const Operand& index) {
  return make_expr(word_at(seed, subsequence, index), term_of(seed).where);
}

Expr random_uniform(const Operand& seed, const Operand& subsequence, const Operand& index) {
  const ir::Expr top = ir::apply(ir::Op::shift_right, {word_at(seed, subsequence, index), ir::integer(8, u32)});
  return make_expr(ir::cast(f32, ir::cast(i32, top)) * ir::constant(f32, from_double(0x1p-24, f32)),
                   term_of(seed).where);
}

}  // namespace tilejit::lang
