#pragma once
#include <memory>
#include <optional>

#include "runtime/artifact/binding.hpp"
#include "runtime/launch/launch_site.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// The same `Jit`'s code for other parameters, which a launch on a GPU runs in the place of its own: the tuned winner,
/// or in a green context the code whose `ContextLimit` parameters suit the context. There may be none.
class StandIn {
 public:
  static bool is_possible(const LaunchSite& site) {
    return site.gpu() != nullptr && (site.options().tuned || site.stream().in_green_context);
  }

  /// Code for a green context may have to be compiled, and is taken only if the launch `may_compile`.
  StandIn(const Specialization& own, const Binding& bound, std::span<const Argument> arguments, const LaunchSite& site,
          bool may_compile);

  std::size_t workspace_bytes() const { return binding_ ? binding_->workspace_bytes() : 0; }

  /// Whether there is one, and the caller's workspace is large enough for it.
  bool serves() const {
    const std::optional<Workspace>& workspace = site_->options().workspace;
    return binding_ && (!workspace || workspace->bytes >= workspace_bytes());
  }

  // These three are for one that serves.
  const Specialization& code() const { return *code_; }
  Binding& binding() { return *binding_; }
  /// Null for a winner that can't be loaded, which is then retired.
  const cuda::Executable* executable() const;

 private:
  void adopt(std::shared_ptr<const Specialization> code, std::span<const Argument> arguments);

  const LaunchSite* site_;
  Winner* winner_ = nullptr;
  std::shared_ptr<const Specialization> code_;
  std::optional<Binding> binding_;
};

}  // namespace tilejit::detail
