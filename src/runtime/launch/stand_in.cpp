#include "runtime/launch/stand_in.hpp"

#include "base/log.hpp"

namespace tilejit::detail {
namespace {

using SharedCode = std::shared_ptr<const Specialization>;

/// The code for other values, if there are any and it can run this call here. A sealed runtime may lack it.
SharedCode usable_sibling(const Specialization& code, const cache::StoredCandidate& values,
                          std::span<const Argument> arguments, const LaunchSite& site) try {
  SharedCode sibling = values != code.call().values ? code.sibling(cache::borrow(values)) : nullptr;
  if (!sibling) return nullptr;
  const Binding binding(sibling->signature(), arguments, site.sm_count());
  return sibling->executable(binding.variant(), *site.gpu()).fits(site.stream()) ? sibling : nullptr;
} catch (const Error& error) {
  log(LogLevel::info, fmt::format("{} isn't fitted to a green context: {}", code.label(), error.what()));
  return nullptr;
}

cache::StoredCandidate limited(const Call& call, int sm_count, bool keeps_clusters) {
  cache::StoredCandidate values = call.values;
  for (std::size_t i = 0; i < call.kernel->names().size(); ++i) {
    const ContextLimit limit = call.kernel->limit(i);
    if (limit == ContextLimit::sm_count)
      values[i].bits = std::min(values[i].bits, static_cast<std::uint64_t>(sm_count));
    if (limit == ContextLimit::cluster && !keeps_clusters) values[i].bits = 1;
  }
  return values;
}

/// Null where `code` itself is the best that there is.
const SharedCode& fit_to_context(const Specialization& code, const Binding& bound, std::span<const Argument> arguments,
                                 const LaunchSite& site) {
  const cuda::Gpu& gpu = *site.gpu();
  unsigned long long context = 0;
  gpu.driver().check(gpu.driver().context_id(site.stream().context, &context), "identify the stream's context");
  return code.fitted(bound.variant(), context).get([&]() -> SharedCode {
    const auto attempt = [&](int sm_count, bool keeps_clusters) {
      return usable_sibling(code, limited(code.call(), sm_count, keeps_clusters), arguments, site);
    };
    if (SharedCode fitted = attempt(site.sm_count(), true)) return fitted;
    if (code.executable(bound.variant(), gpu).fits(site.stream())) return nullptr;
    SharedCode fitted = attempt(site.sm_count(), false);
    return fitted ? fitted : attempt(gpu.sm_count(), false);
  });
}

}  // namespace

StandIn::StandIn(const Specialization& own, const Binding& bound, std::span<const Argument> arguments,
                 const LaunchSite& site, bool may_compile)
    : site_(&site) {
  if (site.options().tuned) winner_ = own.winners(*site.gpu()).nearest(bound);
  if (winner_ != nullptr) adopt(winner_->code(), arguments);
  if (!site.stream().in_green_context) return;
  if (const cuda::Executable* tuned = binding_ ? executable() : nullptr; tuned && tuned->fits(site.stream())) return;
  winner_ = nullptr;
  adopt(may_compile ? fit_to_context(own, bound, arguments, site) : nullptr, arguments);
}

void StandIn::adopt(SharedCode code, std::span<const Argument> arguments) try {
  binding_.reset();
  code_ = std::move(code);
  if (code_) binding_.emplace(code_->signature(), arguments, site_->sm_count());
} catch (const Error& error) {
  log(LogLevel::debug, error.what());  // It was chosen for other extents, and doesn't take these.
}

const cuda::Executable* StandIn::executable() const try {
  return &code_->executable(binding_->variant(), *site_->gpu());
} catch (const Error& error) {
  if (winner_ == nullptr) throw;
  winner_->retire(error.what());
  return nullptr;
}

}  // namespace tilejit::detail
