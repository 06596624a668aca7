#pragma once
#include <memory>
#include <optional>
#include <string>
#include <tilejit/function.hpp>

#include "runtime/driver/gpu.hpp"
#include "target/target.hpp"

namespace tilejit::detail {

/// What a `Device` stands for: a GPU, a simulated target, or with neither the interpreter. Never destroyed.
class Backend {
 public:
  static const Backend& of(Device device) { return *device.backend_; }
  Device device() const { return Device(this); }

  /// Aligned to `allocation_alignment`; null for no bytes.
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  void write(void* memory, const void* source, std::size_t bytes) const;
  void read(const void* memory, void* destination, std::size_t bytes) const;
  // On a GPU these don't wait.
  void copy(void* memory, const void* source, std::size_t bytes, Stream stream) const;
  void fill(void* memory, unsigned char value, std::size_t bytes, Stream stream) const;
  /// Sets every bit, which is a NaN in every float type.
  void poison(void* memory, std::size_t bytes, Stream stream) const { fill(memory, 0xff, bytes, stream); }

  std::string name;
  std::string description;
  GpuTraits traits;
  std::optional<cuda::Gpu> gpu;
  std::optional<Target> simulated;
};

/// Of the device that the caller chose, or else of the first tensor's. Null if there is neither.
inline const Backend* find_backend(std::span<const Argument> arguments, const std::optional<Device>& chosen = {}) {
  if (chosen) return &Backend::of(*chosen);
  for (const Argument& argument : arguments) {
    if (const auto* view = std::get_if<TensorView>(&argument)) return &Backend::of(view->device());
  }
  return nullptr;
}

/// A call without a tensor can't be launched, but a wrong argument is the better thing to report.
inline GpuTraits traits_for(std::span<const Argument> arguments) {
  const Backend* const backend = find_backend(arguments);
  return backend != nullptr ? backend->traits : GpuTraits{};
}

}  // namespace tilejit::detail
