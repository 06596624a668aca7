#include <charconv>
#include <functional>
#include <tilejit/array.hpp>
#include <tilejit/device.hpp>

#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/variant_table.hpp"
#include "runtime/launch/without_gpu.hpp"

namespace tilejit {
namespace {

using detail::Backend;

/// One backend for each name and driver table, so that devices compare by address. Finding one takes no lock.
Device intern(const std::string& name, const cuda::Driver* driver, const std::function<void(Backend&)>& set_up) {
  using Backends = detail::VariantTable<std::pair<std::string, const cuda::Driver*>, Backend>;
  const auto make = [&] {
    Backend backend{.name = name};
    set_up(backend);
    return backend;
  };
  return cuda::made_once([] { return Backends(); }).slot({name, driver}, {}).get(make).device();
}

Device open_gpu(int ordinal) {
  const cuda::Driver& driver = cuda::driver();
  return intern(fmt::format("cuda:{}", ordinal), &driver, [&](Backend& backend) {
    const cuda::Gpu& gpu = backend.gpu.emplace(driver, ordinal);
    const Target target = best_target(gpu.capability());
    backend.description = fmt::format("{} ({}, {} SMs)", gpu.model(), target.name, gpu.sm_count());
    backend.traits = {target.capability, gpu.sm_count(), target.shared_bytes};
  });
}

Device open_simulator(std::string_view target) {
  return intern(fmt::format("sim:{}", target), nullptr, [&](Backend& backend) {
    backend.simulated = parse_target(target);
    backend.traits = {.capability = backend.simulated->capability, .shared_bytes = backend.simulated->shared_bytes};
    backend.description = fmt::format("{} simulated on the CPU", target);
  });
}

Device open_best() {
  try {
    return open_gpu(0);
  } catch (const Error& error) {
    return detail::open_without_gpu(error);
  }
}

}  // namespace

Device Device::open(std::string_view name) {
  if (name == "auto") return open_best();
  if (name == "cuda") return open_gpu(0);
  if (name == "interpreter") {
    return intern("interpreter", nullptr,
                  [](Backend& backend) { backend.description = "the interpreter, on the CPU"; });
  }
  const std::string_view detail = name.substr(name.find(':') + 1);
  if (name.starts_with("sim:")) return open_simulator(detail);
  int ordinal = -1;
  std::from_chars(detail.data(), detail.data() + detail.size(), ordinal);
  if (ordinal >= 0 && name == fmt::format("cuda:{}", ordinal)) return open_gpu(ordinal);
  fail("'{}' is not a device; use cuda:0, sim:sm_90a, sim:sm_80, interpreter or auto.", name);
}

std::optional<Device> Device::holding(const void* address) {
  constexpr auto asked = cuda::PointerAttribute::device_ordinal;
  int ordinal = -1;
  void* answer = &ordinal;
  cuda::driver().pointer_attributes(1, &asked, &answer, reinterpret_cast<cuda::Address>(address));
  return ordinal >= 0 ? std::optional(open_gpu(ordinal)) : std::nullopt;
}

const std::string& Device::name() const { return backend_->name; }

const std::string& Device::description() const { return backend_->description; }

bool Device::is_gpu() const { return backend_->gpu.has_value(); }

GpuTraits Device::traits() const { return backend_->traits; }

GpuTraits Device::traits(Stream stream) const {
  GpuTraits traits = backend_->traits;
  if (backend_->gpu) traits.sm_count = cuda::ContextScope(*backend_->gpu).check_stream(stream.handle()).sm_count;
  return traits;
}

void Device::synchronize() const {
  if (backend_->gpu) backend_->gpu->synchronize();
}

Array Device::empty(const Dims& shape, DType dtype) const {
  return {backend_->allocate(byte_count(shape, dtype)), dtype, shape, *this};
}

}  // namespace tilejit
