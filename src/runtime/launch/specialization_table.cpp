#include "runtime/launch/specialization_table.hpp"

namespace tilejit::detail {

SpecializationTable::SpecializationTable(const Runtime& runtime, ParameterList parameters,
                                         std::unique_ptr<const Origin> origin)
    : engine_(Engine::of(runtime)),
      parameters_(std::make_shared<const ParameterList>(std::move(parameters))),
      origin_(std::move(origin)),
      follows_options_(origin_->follows_options()) {}

SpecializationTable::Slots& SpecializationTable::current_slots() {
  return *slots_by_generation_.slot(engine_->generation(), {}).get([] { return std::make_unique<Slots>(); });
}

Slot& SpecializationTable::add(Slots& slots, std::span<const Parameter> values) {
  cache::StoredCandidate converted = cache::store(parameters_->convert(values));
  Key key;
  for (const cache::StoredParameter& value : converted) key.emplace_back(value.bits, value.text);
  const auto find_sibling = [self = weak_from_this()](std::span<const Parameter> others) {
    const auto table = self.lock();
    return table ? table->find(others).code() : nullptr;
  };
  auto specialize_later = [this, find_sibling, converted = std::move(converted)] {
    return origin_->specialize({engine_, find_sibling}, {parameters_, converted});
  };

  const cuda::ForkSafeLock lock(mutex_);
  Slot& slot = slots.owned.try_emplace(std::move(key), *engine_, std::move(specialize_later)).first->second;
  if (slots.index.find(values) == nullptr) slots.index.add(values, slot);
  return slot;
}

}  // namespace tilejit::detail
