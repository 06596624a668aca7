#include "attention/trace.hpp"

#include "attention/decode_kernel.hpp"
#include "attention/forward_kernel.hpp"

namespace tilejit::kernels {
namespace {

AttentionRules no_rules() { return {}; }

template <class Parameters>
Jit register_with_rules(const std::string& name, MakeAttentionRules make_rules) {
  if (!make_rules) throw Error(name + ": make_rules is empty; pass a function that returns the rules.");
  Jit jit = make_jit<Parameters>(name, [make = std::move(make_rules)](const Parameters& given) { trace(given, make); });
  register_kernel(jit);
  return jit;
}

}  // namespace

void trace(const AttentionParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_forward(parameters.resolved(), make_rules ? make_rules : no_rules);
}

void trace(const PagedDecodeParameters& parameters, const MakeAttentionRules& make_rules) {
  trace_decode(parameters.resolved(), make_rules ? make_rules : no_rules);
}

Attention::Attention(const std::string& name, AttentionRules rules)
    : Attention(name, [rules = std::move(rules)] { return rules; }) {}

Jit Attention::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<AttentionParameters>(name, std::move(make_rules));
}

PagedDecode::PagedDecode(const std::string& name, AttentionRules rules)
    : PagedDecode(name, [rules = std::move(rules)] { return rules; }) {}

Jit PagedDecode::register_with(const std::string& name, MakeAttentionRules make_rules) {
  return register_with_rules<PagedDecodeParameters>(name, std::move(make_rules));
}

}  // namespace tilejit::kernels
