#include "capi/portable_function.hpp"

#include <algorithm>

#include "jit/parameter_list.hpp"

namespace tilejit::capi {

PortableFunction::PortableFunction(const Jit& jit, const std::vector<ParameterValue>& values)
    : jit_(jit), for_all_(jit.specialize(values)) {}

PortableFunction::PortableFunction(Jit jit, std::vector<NamedParameter> values)
    : jit_(std::move(jit)), values_(std::move(values)) {
  const detail::ParameterList& list = detail::ParameterList::of(jit_);
  const std::vector<ParameterValue> all = list.arrange(values_, {});
  bool follows_gpu = false;
  for (std::size_t index = 0; index < all.size(); ++index) {
    list.bits_of(index, detail::to_parameter(all[index]));
    follows_gpu |=
        list.follows_gpu(index) && std::ranges::count(values_, list.names()[index], &NamedParameter::name) == 0;
  }
  if (!follows_gpu) for_all_ = jit_.specialize(all);
}

const Function& PortableFunction::for_gpu(const GpuTraits& gpu) const {
  if (for_all_) return *for_all_;
  detail::Once<Function>& slot = by_gpu_.slot(gpu, {});
  if (const Function* known = slot.peek()) return *known;
  return *(met_ = &slot.get([&] { return jit_.specialize(values_, gpu); }));
}

const Function& PortableFunction::for_any_gpu() const {
  const Function* met = met_;
  return met != nullptr ? *met : for_gpu({});
}

}  // namespace tilejit::capi
