// The part of `ParameterList` that a bundle keeps.
#include <algorithm>
#include <array>

#include "base/dtype.hpp"
#include "runtime/cache/bundle.hpp"
#include "runtime/launch/call.hpp"

namespace tilejit::detail {
namespace {

/// Indexed by `BundledParameter::Trait`.
constexpr std::array<int GpuTraits::*, 4> traits{nullptr, &GpuTraits::capability, &GpuTraits::sm_count,
                                                 &GpuTraits::shared_bytes};
static_assert(sizeof(GpuTraits) == (traits.size() - 1) * sizeof(int), "a bundle must be able to name every trait");

}  // namespace

cache::BundledKernel ParameterList::bundled() const {
  std::vector<cache::BundledParameter> parameters;
  for (const auto& [name, defaults, trait, like, value_names, flag, buckets, limit] : declarations_) {
    const auto stored_trait =
        static_cast<cache::BundledParameter::Trait>(std::ranges::find(traits, trait) - traits.begin());
    parameters.push_back(
        {name, cache::store(to_parameters(defaults)), stored_trait, like, value_names, flag, buckets, limit});
  }
  return {kernel_, std::move(parameters), {}, interface_, revision_};
}

ParameterList ParameterList::of(const cache::BundledKernel& kernel) {
  std::vector<Parameter> types;
  for (const cache::StoredParameter& example : kernel.functions.front().parameters) {
    types.push_back({example.kind, example.type});
  }
  std::vector<ParameterDeclaration> declarations;
  for (const auto& [name, defaults, trait, like, value_names, flag, buckets, limit] : kernel.parameters) {
    ParameterDeclaration& declared = declarations.emplace_back(
        ParameterDeclaration(name).like(like).with_names(value_names).in_buckets_if(flag, buckets).limited_by(limit));
    declared.trait_ = traits.at(static_cast<std::size_t>(trait));
    for (const cache::StoredParameter& value : defaults) declared.defaults_.push_back(value_of(value));
  }
  return {kernel.name, std::move(types), std::move(declarations), {kernel.interface, kernel.revision}};
}

ParameterValue value_of(const cache::StoredParameter& stored) {
  if (stored.kind == Parameter::Kind::text) return stored.text;
  if (stored.kind == Parameter::Kind::dtype) return static_cast<DType>(stored.bits);
  if (stored.type == DType::boolean) return stored.bits != 0;
  if (is_float(stored.type)) return to_double(stored.bits, stored.type);
  if (stored.type == DType::u64) return stored.bits;
  return static_cast<std::int64_t>(stored.bits);
}

}  // namespace tilejit::detail
