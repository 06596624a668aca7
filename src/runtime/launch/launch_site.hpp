#pragma once
#include <optional>
#include <span>

#include "base/error.hpp"
#include "runtime/artifact/signature.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/graph_work.hpp"

namespace tilejit::detail {

/// Where a call runs: its device, and on a GPU its stream. A context of that GPU is current for as long as this lives.
class LaunchSite {
 public:
  /// A call without a device can't be launched, but a wrong argument is the better thing to report.
  LaunchSite(std::span<const Argument> arguments, const LaunchOptions& options)
      : options_(&options), backend_(find_backend(arguments, options.device)) {
    if (backend_ == nullptr) return;
    stream_.sm_count = backend_->traits.sm_count;
    if (backend_->gpu) stream_ = scope_.emplace(*backend_->gpu).check_stream(options.stream.handle());
  }

  const LaunchOptions& options() const { return *options_; }
  int sm_count() const { return stream_.sm_count; }
  /// Null unless the device is a GPU.
  const cuda::Gpu* gpu() const { return scope_ ? &*backend_->gpu : nullptr; }
  const cuda::CheckedStream& stream() const { return stream_; }

  const Backend& backend(const Signature& signature) const {
    if (backend_ == nullptr)
      fail("{}: no argument says which device to run on; call it as f.on(device).", signature.name);
    return *backend_;
  }

  /// Throws unless the stream and every tensor can be used here.
  void check(const Signature& signature, std::span<const Argument> arguments) const {
    if (options_->stream.handle() == nullptr && GraphWork::is_running())
      fail("{}: a launch in a CapturedGraph must be on the stream that its work is given.", signature.name);
    const Device device = backend(signature).device();
    for (const Argument& argument : arguments) {
      const auto* view = std::get_if<TensorView>(&argument);
      if (view == nullptr || (view->device() == device && !view->was_unallocated())) continue;
      check_closely(signature,
                    "argument " + signature.parameters[static_cast<std::size_t>(&argument - arguments.data())].name,
                    *view);
    }
  }

  /// The caller's workspace, checked, or null if there is none or the launch needs none.
  void* supplied_workspace(const Signature& signature, std::size_t bytes) const {
    if (bytes == 0) return nullptr;
    if (options_->workspace) return checked_workspace(signature, bytes);
    return options_->allocator != nullptr ? allocated_workspace(signature, bytes) : nullptr;
  }

 private:
  void check_closely(const Signature& signature, const std::string& what, const TensorView& view) const;
  void* checked_workspace(const Signature& signature, std::size_t bytes) const;
  void* allocated_workspace(const Signature& signature, std::size_t bytes) const;

  const LaunchOptions* options_;
  const Backend* backend_;
  std::optional<cuda::ContextScope> scope_;
  cuda::CheckedStream stream_{.sm_count = GpuTraits{}.sm_count};
};

}  // namespace tilejit::detail
