#include <algorithm>
#include <atomic>
#include <tilejit/portable_function.hpp>

#include "runtime/launch/parameter_list.hpp"
#include "runtime/launch/variant_table.hpp"
#include "target/gpu_models.hpp"

namespace tilejit {

struct PortableFunction::State {
  std::optional<Function> for_all;
  std::function<Function(const GpuTraits&)> specialize;
  detail::VariantTable<GpuTraits, Function> by_gpu;
  std::atomic<const Function*> met;
};

PortableFunction::PortableFunction(Function for_all) : state_(std::make_shared<State>()) {
  state_->for_all = std::move(for_all);
}

PortableFunction::PortableFunction(const Jit& jit, std::vector<NamedParameter> values)
    : state_(std::make_shared<State>()) {
  const detail::ParameterList& list = detail::ParameterList::of(jit);
  const std::vector<ParameterValue> all = list.arrange(values, {});
  bool follows_gpu = false;
  for (std::size_t index = 0; index < all.size(); ++index) {
    list.bits_of(index, detail::to_parameter(all[index]));
    follows_gpu |=
        list.follows_gpu(index) && std::ranges::count(values, list.names()[index], &NamedParameter::name) == 0;
  }
  if (!follows_gpu) state_->for_all = jit.specialize(all);
  state_->specialize = [jit, values = std::move(values)](const GpuTraits& gpu) { return jit.specialize(values, gpu); };
}

const Function& PortableFunction::for_gpu(const GpuTraits& gpu) const {
  if (state_->for_all) return *state_->for_all;
  detail::Once<Function>& slot = state_->by_gpu.slot(gpu, {});
  if (const Function* known = slot.peek()) return *known;
  return *(state_->met = &slot.get([&] { return state_->specialize(gpu); }));
}

const Function& PortableFunction::for_target(std::string_view target) const {
  const Target parsed = parse_target(target);
  return for_gpu(default_gpu(parsed).value_or(gpu_with(parsed.capability, GpuTraits{}.sm_count)));
}

const Function& PortableFunction::for_any_gpu() const {
  const Function* met = state_->met;
  return met != nullptr ? *met : for_gpu({});
}

}  // namespace tilejit
