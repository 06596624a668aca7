#include "runtime/launch/launch_site.hpp"

#include "runtime/artifact/geometry.hpp"

namespace tilejit::detail {

void LaunchSite::check_closely(const Signature& signature, const std::string& what, const TensorView& view) const {
  if (view.device() != backend_->device()) {
    fail("{}: {} is on {}, but the launch is on {}; all tensors must be on one device.", signature.name, what,
         view.device().name(), backend_->name);
  }
  if (gpu()->is_capturing(stream_.handle)) return;  // The memory is needed only once the graph runs.
  const TensorView now(view.data(), view.dtype(), view.shape(), view.strides(), view.device());
  if (now.fault() != nullptr) fail("{}: {} {}.", signature.name, what, now.fault());
  if (now.was_unallocated()) {
    fail("{}: {} is not in GPU memory; it has been freed, or belongs to a graph that hasn't run.", signature.name,
         what);
  }
}

void* LaunchSite::checked_workspace(const Signature& signature, std::size_t bytes) const {
  const Workspace& memory = *options_->workspace;
  if (memory.device != backend_->device()) {
    fail("{}: the workspace is on {}, but the launch is on {}.", signature.name, memory.device.name(), backend_->name);
  }
  if (memory.bytes < bytes) {
    fail("{}: the workspace has {} bytes, but these arguments need {}.", signature.name, memory.bytes, bytes);
  }
  if (memory.was_unallocated) {
    const Dims shape{static_cast<std::int64_t>(bytes / allocation_alignment), allocation_alignment};
    check_closely(signature, "the workspace", {memory.data, DType::u8, shape, memory.device});
  }
  return memory.data;
}

void* LaunchSite::allocated_workspace(const Signature& signature, std::size_t bytes) const {
  void* const memory = options_->allocator->allocate(bytes);
  if (memory == nullptr || reinterpret_cast<std::uintptr_t>(memory) % allocation_alignment != 0) {
    fail("{}: the allocator gave {} for a workspace of {} bytes, which must be aligned to {}.", signature.name,
         fmt::ptr(memory), bytes, allocation_alignment);
  }
  return memory;
}

}  // namespace tilejit::detail
