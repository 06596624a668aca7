#include "runtime/driver/gpu.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <bit>

#include <tilejit/tensor_view.hpp>

#include "base/error.hpp"
#include "base/log.hpp"

namespace tilejit::cuda {
namespace {

Address address_of(const void* memory) { return std::bit_cast<Address>(memory); }

/// What the driver knows of an address. One that is reserved but not mapped has a range and no type.
struct AddressInfo {
  AddressInfo(const Driver& driver, Address address) {
    using enum PointerAttribute;
    static constexpr std::array asked{memory_type, device_ordinal, range_start, range_bytes};
    std::array<void*, asked.size()> values{&type, &ordinal, &start, &bytes};
    driver.check(driver.pointer_attributes(asked.size(), asked.data(), values.data(), address), "check a pointer");
  }

  /// A KV cache may be mapped page by page as it grows.
  bool is_for_a_gpu() const { return type == MemoryType::device || (type == MemoryType::none && bytes > 0); }

  MemoryType type = MemoryType::none;
  int ordinal = 0;
  Address start = 0;
  std::size_t bytes = 0;
};

bool host_can_read(Address address) {
  std::byte byte{};
  const iovec to{&byte, 1}, from{std::bit_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

}  // namespace

Gpu::Gpu(const Driver& driver, int ordinal) : driver_(&driver), ordinal_(ordinal) {
  driver.check(driver.init(0), "start the CUDA driver");
  int count = 0;
  driver.check(driver.device_count(&count), "count the GPUs");
  if (ordinal >= count) fail("there is no cuda:{}; this process sees {} GPU{}.", ordinal, count, count == 1 ? "" : "s");
  driver.check(driver.device_get(&handle_, ordinal), "open the GPU");

  const auto attribute = [&](DeviceAttribute which) {
    int value = 0;
    driver.check(driver.device_attribute(&value, which, handle_), "query the GPU");
    return value;
  };
  capability_ = 10 * attribute(DeviceAttribute::capability_major) + attribute(DeviceAttribute::capability_minor);
  sm_count_ = attribute(DeviceAttribute::sm_count);
  l2_bytes_ = static_cast<std::size_t>(attribute(DeviceAttribute::l2_bytes));
  std::array<char, 256> name{};
  driver.check(driver.device_name(name.data(), name.size() - 1, handle_), "query the GPU");
  model_ = name.data();
  if (capability_ < 80) fail("cuda:{} ({}) is sm_{}, and tilejit needs sm_80 or later.", ordinal, model_, capability_);
  driver.check(driver.retain_primary_context(&primary_context_, handle_), "create the GPU's context");
  workspaces_ = std::make_unique<WorkspacePool>(driver, handle_);
}

void Gpu::synchronize() const {
  const ContextScope scope(*this);
  driver_->check(driver_->synchronize(), "finish the GPU's work");
  if (scope.context() != primary_context_) {
    const ContextScope primary(*this, primary_context_);
    driver_->check(driver_->synchronize(), "finish the GPU's work");
  }
  workspaces_->reclaim();
}

// The context may be destroyed at any time, so its handle can't be kept for later.
void Gpu::await(const CheckedStream& stream) const {
  if (is_capturing(stream.handle)) return;
  constexpr std::string_view action = "keep track of a launch in another context";
  std::call_once(waiter_->created, [&] {
    const ContextScope primary(*this, primary_context_);
    waiter_->stream = new_stream(*driver_, action);
  });
  const ContextScope scope(*this, stream.context);
  CUevent_st* event = nullptr;
  driver_->check(driver_->create_event(&event, untimed_event), action);
  const std::unique_ptr<CUevent_st, Status (*)(CUevent_st*)> owner(event, driver_->destroy_event);
  driver_->check(driver_->record_event(event, stream.handle), action);
  driver_->check(driver_->wait_for_event(waiter_->stream.get(), event, 0), action);
}

void* Gpu::allocate(std::size_t bytes) const {
  const ContextScope scope(*this);
  Address address = 0;
  if (const Status status = driver_->allocate(&address, bytes); status != Status::success) {
    driver_->raise(status, fmt::format("allocate {} bytes on cuda:{}", bytes, ordinal_));
  }
  return std::bit_cast<void*>(address);
}

void Gpu::free(void* memory) const noexcept {
  try {
    const ContextScope scope(*this);
    synchronize();
    driver_->check(driver_->free(address_of(memory)), "free GPU memory");
  } catch (const Error& error) {
    // The driver has shut down or a kernel has faulted; either way the memory goes with the context.
    log(LogLevel::debug, error.what());
  }
}

void Gpu::write(void* memory, const void* source, std::size_t bytes) const {
  const ContextScope scope(*this);
  synchronize();
  driver_->check(driver_->copy_to_device(address_of(memory), source, bytes), "copy to the GPU");
  synchronize();  // The copy returns once the bytes are staged, and a non-blocking stream wouldn't wait for the rest.
}

void Gpu::read(const void* memory, void* destination, std::size_t bytes) const {
  const ContextScope scope(*this);
  synchronize();
  driver_->check(driver_->copy_to_host(destination, address_of(memory), bytes), "copy from the GPU");
}

void Gpu::copy(void* memory, const void* source, std::size_t bytes, CUstream_st* stream) const {
  const ContextScope scope(*this);
  driver_->check(driver_->copy_async(address_of(memory), address_of(source), bytes, stream), "copy within the GPU");
}

void Gpu::fill(void* memory, unsigned char value, std::size_t bytes, CUstream_st* stream) const {
  const ContextScope scope(*this);
  driver_->check(driver_->fill_async(address_of(memory), value, bytes, stream), "fill GPU memory");
}

bool Gpu::is_capturing(CUstream_st* stream) const {
  const ContextScope scope(*this);
  CaptureStatus capture = CaptureStatus::none;
  const Status status = driver_->capture_status(stream, &capture);
  if (status == Status::implicit_capture) return true;  // The null stream, while one that it waits for is captured.
  driver_->check(status, "use the stream");
  return capture != CaptureStatus::none;
}

MemoryCheck Gpu::check_memory(Address first, Address last) const {
  const ContextScope scope(*this);
  const AddressInfo info(*driver_, first);
  if (!info.is_for_a_gpu()) {
    if (info.type == MemoryType::none && !host_can_read(first)) return {.unallocated = true};
    return {detail::host_memory_fault};
  }
  if (info.type == MemoryType::device && info.ordinal != ordinal_) return {"is in another GPU's memory"};
  if (last - info.start < info.bytes || AddressInfo(*driver_, last).is_for_a_gpu()) return {};
  return {"reaches past the end of its memory; check its shape and strides"};
}

ContextScope::ContextScope(const Gpu& gpu) : gpu_(&gpu) {
  const Driver& driver = gpu.driver();
  driver.check(driver.current_context(&context_), "get the current context");
  if (context_ == gpu.primary_context()) return;
  if (context_ != nullptr) {
    int device = 0;
    if (driver.current_device(&device) == Status::success && device == gpu.handle()) return;
  }
  enter(gpu.primary_context());
}

ContextScope::ContextScope(const Gpu& gpu, CUctx_st* context) : gpu_(&gpu) { enter(context); }

ContextScope::~ContextScope() {
  if (pushed_) gpu_->driver().pop_context(&context_);
}

void ContextScope::enter(CUctx_st* context) {
  gpu_->driver().check(gpu_->driver().push_context(context), "enter the GPU's context");
  context_ = context;
  pushed_ = true;
}

CheckedStream ContextScope::check_unusual_stream(CUstream_st* stream, CUctx_st* owner) const {
  const Driver& driver = gpu_->driver();
  if (owner != context_) {
    const ContextScope inside(*gpu_, owner);
    int device = 0;
    driver.check(driver.current_device(&device), "find the stream's GPU");
    if (device != gpu_->handle()) fail("the stream belongs to another GPU than the tensors do.");
  }
  CheckedStream checked{stream, owner, gpu_->sm_count(), owner == context_};
  CUgreenCtx_st* green = nullptr;
  if (driver.green_context != nullptr) driver.check(driver.green_context(stream, &green), "use the stream");
  checked.in_green_context = green != nullptr;
  checked.in_separate_context = green == nullptr;
  if (green != nullptr) {
    SmResource sms{};
    driver.check(driver.context_resource(owner, &sms, ResourceType::sms), "count the SMs of the stream's context");
    checked.sm_count = static_cast<int>(sms.count);
  }
  return checked;
}

}  // namespace tilejit::cuda
