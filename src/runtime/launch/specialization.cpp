#include "runtime/launch/specialization.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/driver/version.hpp"
#include "runtime/launch/bundle_lookup.hpp"

namespace tilejit::detail {

Specialization::Specialization(Owner owner, Call call, Signature signature)
    : owner_(std::move(owner)), call_(std::move(call)), label_(to_string(call_)), signature_(std::move(signature)) {}

template <class T, class Make>
const T& Specialization::counting_hits(Once<T>& slot, Make make) const {
  bool hit = true;
  const T& value = slot.get([&] {
    hit = false;
    return make();
  });
  if (hit) engine().memory_hits.add();
  return value;
}

const Artifact& Specialization::artifact(std::span<const ViewClass> variant, const Target& target) const {
  return counting_hits(artifacts_.slot({target.name, engine().generation()}, variant),
                       [&] { return obtain(variant, target); });
}

const cuda::Executable& Specialization::load(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
  return counting_hits(executables_.slot({&gpu, engine().generation()}, variant),
                       [&] { return engine().loaded.load(gpu, artifact(variant, engine().target_for(gpu))); });
}

Winners& Specialization::winners(const cuda::Gpu& gpu) const {
  return *winners_.slot({&gpu, engine().generation()}, {}).get([&] { return std::make_unique<Winners>(*this, gpu); });
}

Winners* Specialization::peek_winners(const cuda::Gpu& gpu) const {
  const auto* made = winners_.peek({&gpu, engine().generation()}, {});
  return made != nullptr ? made->get() : nullptr;
}

bool Specialization::claim(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
  bool first = false;
  claims_.slot({&gpu, engine().generation()}, variant).get([&] { return first = true; });
  return first;
}

void Specialization::record(std::span<const ViewClass> variant, std::string_view target) const {
  if (const auto sources = engine().sources(); sources->recorder) sources->recorder->add(call_, variant, target);
}

// A sealed miss is recorded, so that the next bundle has it.
const Artifact* Specialization::take_from(const cache::Bundle& bundle, std::span<const ViewClass> variant,
                                          const Target& target, bool is_last_resort) const {
  const Artifact* found = find_code(bundle, trace(), variant, target, is_last_resort);
  const bool serves = found != nullptr && (is_last_resort || cuda::driver_loads(found->nvrtc_version));
  if (serves || is_last_resort) record(variant, target.name);
  if (serves) {
    engine().bundle_hits.add();
    return found;
  }
  const std::string reason =
      found != nullptr ? explain_too_new(bundle, *found) : explain_miss(bundle, *this, variant, target);
  if (is_last_resort) fail("{}", reason);
  log(found != nullptr || is_edited(bundle, *this) ? LogLevel::warning : LogLevel::info, reason);
  return nullptr;
}

}  // namespace tilejit::detail
