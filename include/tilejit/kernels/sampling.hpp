// From logits to tokens. Every setting is a tensor that only the GPU reads, so one captured graph serves any requests.
#pragma once
#include <optional>
#include <tilejit/kernels/operation.hpp>

namespace tilejit::kernels {

/// A setting is f32 unless noted, and has an element for each row or one for all.
struct SampleArguments {
  /// The rows of one sequence's speculation are neighbours.
  struct Acceptance {
    TensorView row_starts;  ///< i32 [batch + 1].
    TensorView accepted;    ///< Written: i32 [batch], how many of a sequence's first tokens equal their drafts.
  };

  TensorView logits;  ///< f16, bf16 or f32 [rows, vocabulary].
  TensorView tokens;  ///< Written: i32 [rows]. -1 for a row with a NaN, with nothing above -inf, or with a bad setting.

  std::optional<TensorView> temperature = std::nullopt;  ///< 0 is greedy.
  std::optional<TensorView> top_k = std::nullopt;        ///< i32. 0 or less keeps all.
  std::optional<TensorView> top_p = std::nullopt;
  std::optional<TensorView> min_p = std::nullopt;
  std::optional<TensorView> seeds = std::nullopt;      ///< i64. Without them, every row is greedy.
  std::optional<TensorView> positions = std::nullopt;  ///< i32, with `seeds`: differs for each token of a request.

  std::optional<TensorView> bias = std::nullopt;     ///< f32 [rows, vocabulary].
  std::optional<TensorView> allowed = std::nullopt;  ///< i32 [rows, ceil(vocabulary / 32)], a bit for each token.
  std::optional<TensorView> history = std::nullopt;  ///< i32 [rows, any]: the tokens generated so far, padded with -1.
  std::optional<TensorView> prompt = std::nullopt;   ///< The same, for `repetition_penalty` alone.
  std::optional<TensorView> repetition_penalty = std::nullopt;
  std::optional<TensorView> frequency_penalty = std::nullopt;
  std::optional<TensorView> presence_penalty = std::nullopt;

  std::optional<TensorView> drafts = std::nullopt;  ///< i32 [rows]: the token that was speculated for the row, or -1.
  std::optional<TensorView> draft_probs = std::nullopt;  ///< f32 [rows, vocabulary], if drafts were drawn from those.
  std::optional<Acceptance> acceptance = std::nullopt;
};

/// Draws a token for each row, without sorting it. The token depends on nothing but that row and its settings.
class Sample : public ReadyOperation<Sample, SampleArguments, NoOptions> {
 public:
  static constexpr std::string_view name = "sample_tokens";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

struct LogProbsArguments {
  struct Best {
    TensorView top_tokens;     ///< Written: i32 [rows, up to 32], the likeliest first; -1 once the rest are -inf.
    TensorView top_log_probs;  ///< Written: f32, of the same shape.
  };

  TensorView logits;     ///< f16, bf16 or f32 [rows, vocabulary].
  TensorView tokens;     ///< i32 [rows].
  TensorView log_probs;  ///< Written: f32 [rows]. NaN for a token outside the vocabulary.
  std::optional<Best> best = std::nullopt;
};

/// Elements of `log_softmax(logits)`, without writing all of it.
class LogProbs : public ReadyOperation<LogProbs, LogProbsArguments, NoOptions> {
 public:
  static constexpr std::string_view name = "log_probs";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

}  // namespace tilejit::kernels
