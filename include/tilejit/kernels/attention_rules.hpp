// How `Attention`, `PagedAttention` and `PagedDecode` are customised.
#pragma once
#include <functional>
#include <tilejit/lang.hpp>

namespace tilejit::kernels {

/// Which score a rule is asked about. All are i32. `query`, `key` and `position` count from the start of their
/// sequence, and may lie past its end, where the answer is ignored.
struct ScorePosition {
  lang::Expr batch;
  lang::Expr head;   ///< The query's.
  lang::Expr query;  ///< Among its sequence's queries, so 0 in decode. Compare keys with `position`.
  lang::Expr key;
  lang::Expr queries;  ///< The sequence's lengths.
  lang::Expr keys;
  lang::Expr position;  ///< The query's place among the keys: `query + keys - queries`.
};

/// Lambdas that are traced into the kernel. Either may be left out.
struct AttentionRules {
  /// Replaces the f32 `scale * dot(q, k)`, before any mask.
  std::function<lang::Expr(const lang::Expr& score, const ScorePosition& at)> score;
  /// Whether the query sees the key. It can only hide more than the operation's options do.
  std::function<lang::Expr(const ScorePosition& at)> mask;
};

/// Runs during each trace. The `Tensor`s and `Scalar`s that it declares, for its rules to read, are the operation's
/// extra arguments.
using MakeAttentionRules = std::function<AttentionRules()>;

}  // namespace tilejit::kernels
