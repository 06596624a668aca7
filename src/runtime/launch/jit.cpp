#include <tilejit/jit.hpp>

#include "runtime/launch/specialization_table.hpp"

namespace tilejit {

const detail::ParameterList& detail::ParameterList::of(const Jit& jit) { return jit.table_->parameters(); }

Function Jit::find(std::span<const detail::Parameter> values) const {
  detail::Slot& slot = table_->find(values);
  if (const auto* traced = slot.peek(); traced != nullptr && (*traced)->awaits_second_trace()) [[unlikely]]
    table_->origin().trace_again(**traced);
  if (fallback_) [[unlikely]]
    return Function(fallback_, {table_, &slot});
  return Function(slot.code());
}

Jit Jit::with_fallback(const Function& dynamic) const {
  Jit result(table_);
  result.fallback_ = dynamic.slot_ ? dynamic.slot_->code() : dynamic.code_;
  return result;
}

// A recording has only the fallbacks that ran.
Jit Jit::with_own_fallback(std::span<const detail::Parameter> values) const {
  if (!table_->origin().has_source() && table_->find(values).is_refused()) return *this;
  return with_fallback(find(values));
}

Function Jit::specialize(std::span<const ParameterValue> values) const { return find(detail::to_parameters(values)); }

Function Jit::specialize(std::span<const NamedParameter> values, const GpuTraits& gpu) const {
  return specialize(table_->parameters().arrange(values, gpu));
}

const std::string& Jit::name() const { return table_->parameters().kernel(); }

const std::vector<std::string>& Jit::parameter_names() const { return table_->parameters().names(); }

KernelInterface Jit::interface() const { return table_->parameters().interface(); }

}  // namespace tilejit
