#include "host/broadcast.hpp"
#include "host/checks.hpp"
#include "sampling/host/parameters.hpp"

namespace tilejit::kernels {
namespace {

Logits logits_of(std::string_view operation, const TensorView& logits) {
  return {logits.dtype(), extent_of(operation, "logits", logits, 2, 1)};
}

void require_with(std::string_view operation, bool is_given, std::string_view name, bool has_other,
                  std::string_view other) {
  if (!is_given || has_other) return;
  std::string message(operation);
  throw Error(message.append(": ").append(name).append(" is given, but it needs ").append(other).append("."));
}

}  // namespace

void Logits::check(std::string_view operation) const {
  require(is_wide_float(dtype), operation, "the dtype of logits", dtype, "f16, bf16 or f32");
  require(vocabulary > 0 && vocabulary <= 1 << 20, operation, "the vocabulary", vocabulary, "from 1 to 2^20");
}

void SampleParameters::check(std::string_view operation) const {
  logits.check(operation);
  for (const auto& [is_given, name] : {std::pair(temperature, "temperature"),
                                       {top_k, "top_k"},
                                       {top_p, "top_p"},
                                       {min_p, "min_p"},
                                       {draft_probs, "draft_probs"}})
    require_with(operation, is_given, name, seeds, "seeds");
  require_with(operation, repetition_penalty, "repetition_penalty", history || prompt, "history or prompt");
  require_with(operation, frequency_penalty, "frequency_penalty", history, "history");
  require_with(operation, presence_penalty, "presence_penalty", history, "history");
  require_with(operation, history, "history", repetition_penalty || frequency_penalty || presence_penalty, "a penalty");
  require_with(operation, prompt, "prompt", repetition_penalty, "repetition_penalty");
}

void LogProbsParameters::check(std::string_view operation) const {
  logits.check(operation);
  require(top >= 0 && top <= 32, operation, "the number of columns of top_tokens", top, "at most 32");
}

PreparedLaunch Sample::prepare(const Arguments& arguments, const Options& /*options*/) const {
  const auto& [logits, tokens, temperature, top_k, top_p, min_p, seeds, positions, bias, allowed, history, prompt,
               repetition, frequency, presence, drafts, draft_probs, acceptance] = arguments;
  const SampleParameters parameters{logits_of(name, logits), temperature.has_value(), top_k.has_value(),
                                    top_p.has_value(),       min_p.has_value(),       seeds.has_value(),
                                    bias.has_value(),        allowed.has_value(),     history.has_value(),
                                    prompt.has_value(),      repetition.has_value(),  frequency.has_value(),
                                    presence.has_value(),    draft_probs.has_value(), acceptance.has_value()};
  require_exactly_if(parameters.seeds, name, "positions", positions, "seeds");
  require_exactly_if(parameters.has_drafts(), name, "drafts", drafts, "draft_probs or accepted");

  std::vector<Argument> all = present(logits, tokens);
  for (const std::optional<TensorView>* given : {&temperature, &top_k, &top_p, &min_p, &seeds, &positions, &bias,
                                                 &allowed, &history, &prompt, &repetition, &frequency, &presence}) {
    if (*given) all.emplace_back(broadcast(**given, {arguments.logits.shape()[0]}));
  }
  add_present(all, drafts, draft_probs);
  if (acceptance) add_present(all, acceptance->row_starts, acceptance->accepted);
  return {specialize(jit(), parameters), std::move(all)};
}

PreparedLaunch LogProbs::prepare(const Arguments& arguments, const Options& /*options*/) const {
  const auto& [logits, tokens, log_probs, best] = arguments;
  const LogProbsParameters parameters{logits_of(name, logits),
                                      best ? extent_of(name, "top_tokens", best->top_tokens, 2, 1) : 0};
  std::vector<Argument> all = present(logits, tokens, log_probs);
  if (parameters.top > 0) add_present(all, best->top_tokens, best->top_log_probs);
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
