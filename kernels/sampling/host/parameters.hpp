#pragma once
#include <tilejit/kernels/sampling.hpp>
#include <tilejit/parameter_struct.hpp>

#include "host/fields.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(SampleArguments::Acceptance, row_starts, accepted);
TILEJIT_FIELDS(SampleArguments, logits, tokens, temperature, top_k, top_p, min_p, seeds, positions, bias, allowed,
               history, prompt, repetition_penalty, frequency_penalty, presence_penalty, drafts, draft_probs,
               acceptance);
TILEJIT_FIELDS(LogProbsArguments::Best, top_tokens, top_log_probs);
TILEJIT_FIELDS(LogProbsArguments, logits, tokens, log_probs, best);

struct Logits {
  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.vocabulary, "vocabulary");
  }
  void check(std::string_view operation) const;

  DType dtype;
  int vocabulary;
};

/// Each flag says that the argument of its name is there.
struct SampleParameters {
  using Operation = Sample;
  static constexpr KernelInterface interface {
    Sample::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    Logits::list(self.logits, parameter);
    parameter(self.temperature, "temperature", false);
    parameter(self.top_k, "top_k", false);
    parameter(self.top_p, "top_p", false);
    parameter(self.min_p, "min_p", false);
    parameter(self.seeds, "seeds", false);
    parameter(self.bias, "bias", false);
    parameter(self.allowed, "allowed", false);
    parameter(self.history, "history", false);
    parameter(self.prompt, "prompt", false);
    parameter(self.repetition_penalty, "repetition_penalty", false);
    parameter(self.frequency_penalty, "frequency_penalty", false);
    parameter(self.presence_penalty, "presence_penalty", false);
    parameter(self.draft_probs, "draft_probs", false);
    parameter(self.accepted, "accepted", false);
  }
  void check(std::string_view operation) const;

  bool adjusts() const { return bias || allowed || history || prompt; }
  bool has_drafts() const { return draft_probs || accepted; }

  Logits logits;
  bool temperature, top_k, top_p, min_p, seeds;
  bool bias, allowed, history, prompt, repetition_penalty, frequency_penalty, presence_penalty;
  bool draft_probs, accepted;
};

struct LogProbsParameters {
  using Operation = LogProbs;
  static constexpr KernelInterface interface {
    LogProbs::name, 1
  };
  static void list(auto& self, auto&& parameter) {
    Logits::list(self.logits, parameter);
    parameter(self.top, "top", 0);
  }
  void check(std::string_view operation) const;

  Logits logits;
  int top;  ///< The columns of `top_tokens`, or 0 without it.
};

}  // namespace tilejit::kernels
