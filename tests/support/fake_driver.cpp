#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "support/fake_cuda.hpp"

struct CUctx_st {
  int device;
};
struct CUstream_st {
  CUctx_st* context;
};
struct CUevent_st {
  double time_us = 0;
};
struct CUmemPoolHandle_st {
  int device;
  std::uint64_t kept = 0;
};
struct CUfunc_st {
  CUkern_st* kernel;
  CUctx_st* context;  ///< Null for a kernel's own handle, which serves in any.
};
struct CUkern_st {
  CUfunc_st handle{this, nullptr};
  std::array<int, 4> shared_limit{48 << 10, 48 << 10, 48 << 10, 48 << 10};  ///< For each device.
};

namespace tilejit::test {
namespace {

using cuda::Address;
using cuda::Status;
constexpr Status ok = Status::success;
constexpr std::array capabilities{90, 90, 80, 75};

std::array<CUctx_st, 4> primary_contexts{{{0}, {1}, {2}, {3}}}, own_contexts = primary_contexts;
std::array<CUstream_st, 3> streams{{{&primary_contexts[0]}, {&primary_contexts[1]}, {&primary_contexts[2]}}};
thread_local std::array<CUctx_st*, 8> context_stack;
thread_local std::size_t context_depth = 0;

struct Allocation {
  std::size_t bytes;
  int device;
};

FakeDriver* fake = nullptr;
std::mutex mutex;
std::map<Address, Allocation, std::greater<>> allocations;
std::deque<CUkern_st> kernels;
std::deque<CUfunc_st> functions;
std::deque<CUmemPoolHandle_st> pools;
thread_local cuda::CaptureMode capture_mode{};

CUctx_st* current() { return context_stack[context_depth]; }

template <class T, class Value>
Status give(T* result, Value value) {
  *result = value;
  return ok;
}

Status break_capture() {
  ++fake->capture_breaks;
  return current() != nullptr ? ok : Status::invalid_context;
}

Status allocate(Address* address, std::size_t bytes) {
  if (current() == nullptr) return Status::invalid_context;
  void* memory = nullptr;
  if (bytes == 0 || posix_memalign(&memory, 256, bytes) != 0) return Status::invalid_value;
  const std::scoped_lock lock(mutex);
  *address = std::bit_cast<Address>(memory);
  allocations[*address] = {bytes, current()->device};
  ++fake->live_allocations;
  return ok;
}

Status release(Address address) {
  const std::scoped_lock lock(mutex);
  if (current() == nullptr || allocations.erase(address) == 0) return Status::invalid_value;
  std::free(std::bit_cast<void*>(address));
  --fake->live_allocations;
  return ok;
}

Status copy(void* destination, const void* source, std::size_t bytes) {
  std::memcpy(destination, source, bytes);
  return break_capture();
}

Status pointer_attribute(void* result, cuda::PointerAttribute which, Address address) {
  const std::scoped_lock lock(mutex);
  const auto found = allocations.lower_bound(address);
  if (found == allocations.end() || address >= found->first + found->second.bytes) return Status::invalid_value;
  const bool wants_type = which == cuda::PointerAttribute::memory_type;
  return give(static_cast<int*>(result),
              wants_type ? static_cast<int>(cuda::MemoryType::device) : found->second.device);
}

Status device_attribute(int* value, cuda::DeviceAttribute which, int device) {
  if (which == cuda::DeviceAttribute::sm_count) return give(value, FakeDriver::sm_count);
  if (which == cuda::DeviceAttribute::l2_bytes) return give(value, FakeDriver::l2_bytes);
  const int capability = capabilities.at(static_cast<std::size_t>(device));
  return give(value, which == cuda::DeviceAttribute::capability_major ? capability / 10 : capability % 10);
}

Status encode(cuda::TensorMap* map, cuda::MapElement element, std::uint32_t rank, void* base,
              const std::uint64_t* extents, const std::uint64_t* strides, const std::uint32_t* box,
              const std::uint32_t* steps, cuda::MapInterleave, cuda::MapSwizzle swizzle, cuda::MapPromotion promotion,
              cuda::MapFill) {
  if (current() == nullptr) return Status::invalid_context;
  if (rank < 1 || rank > 5 || std::bit_cast<Address>(base) % 16 != 0 || std::bit_cast<Address>(map) % 128 != 0) {
    return Status::invalid_value;
  }
  const std::uint32_t row_bytes = box[0] << std::min(static_cast<int>(element), 3);
  bool valid =
      row_bytes % 16 == 0 && (swizzle == cuda::MapSwizzle::none || row_bytes <= 16U << static_cast<int>(swizzle));
  FakeMap& result = *new (map) FakeMap{base, element, swizzle, promotion, rank};
  for (std::uint32_t dim = 0; dim < rank; ++dim) {
    result.extents[dim] = extents[dim];
    result.box[dim] = box[dim];
    valid &= extents[dim] > 0 && box[dim] > 0 && box[dim] <= 256 && steps[dim] == 1;
    if (dim == 0) continue;
    result.stride_bytes[dim - 1] = strides[dim - 1];
    valid &= strides[dim - 1] % 16 == 0 && strides[dim - 1] >> 40 == 0;
  }
  ++fake->maps_encoded;
  return valid ? ok : Status::invalid_value;
}

Status create_pool(CUmemPoolHandle_st** out, const cuda::PoolProperties* properties) {
  if (capture_mode != cuda::CaptureMode::relaxed) break_capture();
  const std::scoped_lock lock(mutex);
  return give(out, &pools.emplace_back(CUmemPoolHandle_st{properties->device}));
}

Status allocate_from_pool(Address* out, std::size_t bytes, CUmemPoolHandle_st* pool, CUstream_st*) {
  if (current() == nullptr || pool->device != current()->device) return Status::invalid_context;
  ++fake->stream_allocations;
  fake->kept_by_pool = pool->kept;
  return allocate(out, bytes);
}

Status fill(Address to, unsigned char value, std::size_t bytes, CUstream_st*) {
  if (current() == nullptr) return Status::invalid_context;
  if (value == 0 && bytes > FakeDriver::l2_bytes) ++fake->flushes;
  std::memset(std::bit_cast<void*>(to), value, bytes);
  return ok;
}

Status capture_status(CUstream_st* stream, cuda::CaptureStatus* out) {
  if (fake->captured == nullptr) return give(out, cuda::CaptureStatus::none);
  if (stream == nullptr) return Status::implicit_capture;
  return give(out, stream == fake->captured ? cuda::CaptureStatus::active : cuda::CaptureStatus::none);
}

Status resident_clusters(int* out, CUfunc_st*, const cuda::LaunchConfig* config) {
  const cuda::LaunchAttribute& extents = config->attributes[0];
  const bool valid = extents.id == cuda::LaunchAttribute::Id::cluster_extents && extents.value[0] <= 8 &&
                     config->grid[0] % extents.value[0] == 0;
  return valid ? give(out, fake->resident_clusters) : Status::invalid_value;
}

Status launch_with(const cuda::LaunchConfig* config, CUfunc_st* function, void** parameters, void**) {
  const auto& [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
  CUctx_st* context = stream != nullptr ? stream->context : current();
  if (context == nullptr || (function->context != nullptr && function->context != context)) {
    return Status::invalid_context;
  }
  const auto [x, y, z] = grid;
  const int limit = function->kernel->shared_limit[static_cast<std::size_t>(context->device)];
  if (x * y * z == 0 || y > 65535 || z > 65535 || block[0] > 1024 || static_cast<int>(shared_bytes) > limit) {
    return Status::invalid_value;
  }
  const bool early =
      attribute_count == 1 && attributes->id == cuda::LaunchAttribute::Id::early_start && attributes->value[0] == 1;
  ++fake->launches;
  if (fake->on_launch) {
    fake->on_launch(
        {context->device, context, stream, x * y * z, block[0], shared_bytes, early, function->context != nullptr},
        parameters);
  }
  return ok;
}

Status launch(CUfunc_st* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
              unsigned shared_bytes, CUstream_st* stream, void** parameters, void** extra) {
  const cuda::LaunchConfig config{{x, y, z}, {threads, 1, 1}, shared_bytes, stream};
  return launch_with(&config, function, parameters, extra);
}

constexpr cuda::Driver table{
    .init = [](unsigned) { return ok; },
    .version = [](int* out) { return give(out, 13000); },
    .error_name = [](Status, const char** name) { return give(name, "CUDA_ERROR_FAKE"); },
    .error_text = [](Status, const char** text) { return give(text, "the fake driver refused"); },
    .device_count = [](int* count) { return give(count, static_cast<int>(capabilities.size())); },
    .device_get = give<int, int>,
    .device_name = [](char* name, int, int) { return std::memcpy(name, "Fake GPU", sizeof "Fake GPU"), ok; },
    .device_attribute = device_attribute,
    .retain_primary_context = [](CUctx_st** out, int device) { return give(out, FakeDriver::primary_context(device)); },
    .current_context = [](CUctx_st** out) { return ++fake->context_queries, give(out, current()); },
    .context_id =
        [](CUctx_st* context, unsigned long long* out) {
          ++fake->context_queries;
          if (context == nullptr) context = current();
          return context != nullptr ? give(out, reinterpret_cast<std::uintptr_t>(context)) : Status::invalid_context;
        },
    .current_device =
        [](int* out) { return current() != nullptr ? give(out, current()->device) : Status::invalid_context; },
    .push_context = [](CUctx_st* context) { return give(&context_stack.at(++context_depth), context); },
    .pop_context = [](CUctx_st** out) { return give(out, context_stack.at(context_depth--)); },
    .synchronize = break_capture,
    .stream_context = [](CUstream_st* stream,
                         CUctx_st** out) { return ++fake->context_queries, give(out, stream->context); },
    .capture_status = capture_status,
    .exchange_capture_mode = [](cuda::CaptureMode* mode) { return std::swap(*mode, capture_mode), ok; },
    .create_event = [](CUevent_st** out, unsigned) { return ++fake->live_events, give(out, new CUevent_st); },
    .destroy_event = [](CUevent_st* event) { return delete event, --fake->live_events, ok; },
    .record_event = [](CUevent_st* event, CUstream_st*) { return give(&event->time_us, fake->clock_us); },
    .elapsed_time =
        [](float* out, CUevent_st* start, CUevent_st* end) {
          return give(out, static_cast<float>((end->time_us - start->time_us) / 1000));
        },
    .allocate = [](Address* out, std::size_t bytes) { return break_capture(), allocate(out, bytes); },
    .free = [](Address address) { return break_capture(), release(address); },
    .create_pool = create_pool,
    .set_pool_attribute = [](CUmemPoolHandle_st* pool, cuda::PoolAttribute,
                             void* value) { return give(&pool->kept, *static_cast<std::uint64_t*>(value)); },
    .allocate_async = allocate_from_pool,
    .free_async = [](Address address, CUstream_st*) { return release(address); },
    .copy_to_device = [](Address to, const void* from,
                         std::size_t bytes) { return copy(std::bit_cast<void*>(to), from, bytes); },
    .copy_to_host = [](void* to, Address from,
                       std::size_t bytes) { return copy(to, std::bit_cast<void*>(from), bytes); },
    .copy_async =
        [](Address to, Address from, std::size_t bytes, CUstream_st*) {
          return std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes), ok;
        },
    .fill_async = fill,
    .pointer_attribute = pointer_attribute,
    .load_library = [](CUlib_st**, const void*, int*, void**, unsigned, int*, void**,
                       unsigned) { return ++fake->libraries_loaded, ok; },
    .unload_library = [](CUlib_st*) { return ++fake->libraries_unloaded, ok; },
    .library_kernel =
        [](CUkern_st** out, CUlib_st*, const char*) {
          const std::scoped_lock lock(mutex);
          return give(out, &kernels.emplace_back());
        },
    .set_kernel_attribute =
        [](cuda::KernelAttribute, int bytes, CUkern_st* kernel, int device) {
          return bytes > 227 << 10 ? Status::invalid_value
                                   : give(&kernel->shared_limit.at(static_cast<std::size_t>(device)), bytes);
        },
    .kernel_function =
        [](CUfunc_st** out, CUkern_st* kernel) {
          if (current() == nullptr) return Status::invalid_context;
          const std::scoped_lock lock(mutex);
          return give(out, &functions.emplace_back(CUfunc_st{kernel, current()}));
        },
    .blocks_per_sm = [](int* out, CUfunc_st*, int, std::size_t) { return give(out, FakeDriver::blocks_per_sm); },
    .resident_clusters = resident_clusters,
    .encode_tensor_map = encode,
    .launch = launch,
    .launch_with = launch_with,
};

}  // namespace

FakeDriver::FakeDriver() {
  fake = this;
  cuda::replace_driver(&table);
}

FakeDriver::~FakeDriver() {
  cuda::replace_driver(nullptr);
  context_depth = 0;
  fake = nullptr;
}

CUctx_st* FakeDriver::primary_context(int device) { return &primary_contexts.at(static_cast<std::size_t>(device)); }
CUctx_st* FakeDriver::own_context(int device) { return &own_contexts.at(static_cast<std::size_t>(device)); }
CUstream_st* FakeDriver::stream(int device) { return &streams.at(static_cast<std::size_t>(device)); }
CUctx_st* FakeDriver::current_context() { return current(); }

}  // namespace tilejit::test
