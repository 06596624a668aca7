#include "attention/trace.hpp"

#include "attention/backward_kernels.hpp"
#include "attention/forward_kernel.hpp"
#include "attention/paged_kernels.hpp"

namespace tilejit::kernels {
namespace {

template <class Parameters>
Jit register_with_rules(const std::string& name, MakeAttentionRules make_rules) {
  if (!make_rules) throw Error(name + ": make_rules is empty; pass a function that returns the rules.");
  Jit jit = make_jit<Parameters>(name, [make = std::move(make_rules)](const Parameters& given) { trace(given, make); });
  register_kernel(jit);
  return jit;
}

}  // namespace

void trace(const AttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_forward(parameters, make_rules);
}

void trace(const AttentionBackwardParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_backward(parameters, make_rules);
}

void trace(const PagedAttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_paged(parameters, make_rules);
}

void trace(const PlanAttentionParameters& parameters) { trace_plan(parameters); }

void trace(const PagedDecodeParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_paged(parameters.general(), make_rules);
}

Attention::Attention(const std::string& name, AttentionRules rules)
    : Attention(name, [rules = std::move(rules)] { return rules; }) {}

Jit Attention::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<AttentionParameters>(name, std::move(make_rules));
}

AttentionBackward::AttentionBackward(const std::string& name, AttentionRules rules)
    : AttentionBackward(name, [rules = std::move(rules)] { return rules; }) {}

Jit AttentionBackward::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<AttentionBackwardParameters>(name, std::move(make_rules));
}

PagedAttention::PagedAttention(const std::string& name, AttentionRules rules)
    : PagedAttention(name, [rules = std::move(rules)] { return rules; }) {}

Jit PagedAttention::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<PagedAttentionParameters>(name, std::move(make_rules));
}

PagedDecode::PagedDecode(const std::string& name, AttentionRules rules)
    : PagedDecode(name, [rules = std::move(rules)] { return rules; }) {}

Jit PagedDecode::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<PagedDecodeParameters>(name, std::move(make_rules));
}

}  // namespace tilejit::kernels
