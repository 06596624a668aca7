// Rules as users write them. The tests and the benchmark share them.
#pragma once
#include <tilejit/kernels/attention_rules.hpp>

namespace tilejit::test {

/// Takes the cap.
inline kernels::AttentionRules soft_cap() {
  const lang::Scalar cap("cap", lang::f32);
  return {.score = [cap](const lang::Expr& score, const kernels::ScorePosition& /*at*/) {
    return cap * lang::fast_tanh(score * (1 / cap));
  }};
}

/// Takes a slope for each head.
inline kernels::AttentionRules alibi() {
  const lang::Tensor slopes("slopes", {lang::dynamic("slope count")}, lang::f32);
  return {.score = [slopes](const lang::Expr& score, const kernels::ScorePosition& at) {
    return score - slopes(at.head) * lang::abs(at.position - at.key);
  }};
}

/// Takes the document that each position belongs to.
inline kernels::AttentionRules documents() {
  const lang::Tensor ids("documents", {lang::dynamic("batch"), lang::dynamic("keys")}, lang::i32);
  return {
      .mask = [ids](const kernels::ScorePosition& at) { return ids(at.batch, at.position) == ids(at.batch, at.key); }};
}

}  // namespace tilejit::test
