#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "support/fake_cuda.hpp"

struct CUctx_st {
  int device;
  int green_sms = 0;
  int largest_cluster = 8;
  bool is_busy = false;
};
struct CUuserObject_st {
  void* data;
  void (*destroy)(void*);
};
struct CUstream_st {
  CUctx_st* context;
};
struct CUevent_st {
  double time_us = 0;
  CUctx_st* context = nullptr;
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
  bool is_mapped = true;
};

FakeDriver* fake = nullptr;
std::mutex mutex;
std::map<Address, Allocation, std::greater<>> allocations;
std::deque<CUkern_st> kernels;
std::deque<CUfunc_st> functions;
std::deque<CUmemPoolHandle_st> pools;
std::deque<CUctx_st> green_contexts;
std::deque<CUstream_st> green_streams;
std::deque<CUuserObject_st> graph_objects;
std::vector<CUctx_st*> awaited_by_primary;
std::vector<std::pair<void*, std::size_t>> unmapped_ranges;
std::uint64_t capture_id = 1;
thread_local cuda::CaptureMode capture_mode{};

CUctx_st* current() { return context_stack[context_depth]; }

CUctx_st* owner_of(CUstream_st* stream) { return stream != nullptr ? stream->context : current(); }

template <class T, class Value>
Status give(T* result, Value value) {
  *result = value;
  return ok;
}

Status break_capture() {
  ++fake->capture_breaks;
  return current() != nullptr ? ok : Status::invalid_context;
}

/// A green context waits only for itself, and the primary one also for the green ones.
Status synchronize() {
  if (const Status status = break_capture(); status != ok) return status;
  const std::scoped_lock lock(mutex);
  current()->is_busy = false;
  if (current() != primary_contexts.data()) return ok;
  for (CUctx_st& green : green_contexts) green.is_busy = false;
  for (CUctx_st* context : std::exchange(awaited_by_primary, {})) context->is_busy = false;
  return ok;
}

Status wait_for_event(CUstream_st* stream, CUevent_st* event, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  if (owner_of(stream) == primary_contexts.data()) awaited_by_primary.push_back(event->context);
  return ok;
}

/// What allocating or freeing in stream order does to a capture.
void touch_pool(CUstream_st* stream) {
  if (fake->captured == nullptr) return;
  if (stream == fake->captured) {
    ++fake->allocation_nodes;
  } else if (capture_mode != cuda::CaptureMode::relaxed) {
    break_capture();
  }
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

Status pointer_attributes(unsigned count, const cuda::PointerAttribute* asked, void** values, Address address) {
  const std::scoped_lock lock(mutex);
  const auto found = allocations.lower_bound(address);
  const bool is_known = found != allocations.end() && address < found->first + found->second.bytes;
  const bool is_mapped = is_known && found->second.is_mapped;
  for (unsigned i = 0; i < count; ++i) {
    using enum cuda::PointerAttribute;
    if (asked[i] == device_ordinal) give(static_cast<int*>(values[i]), is_mapped ? found->second.device : -2);
    if (asked[i] == memory_type && is_mapped) give(static_cast<cuda::MemoryType*>(values[i]), cuda::MemoryType::device);
    if (asked[i] == range_start && is_known) give(static_cast<Address*>(values[i]), found->first);
    if (asked[i] == range_bytes && is_known) give(static_cast<std::size_t*>(values[i]), found->second.bytes);
  }
  return ok;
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
  constexpr std::array<std::uint32_t, 10> element_bytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  const std::uint32_t row_bytes = box[0] * element_bytes.at(static_cast<std::size_t>(element));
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

Status allocate_from_pool(Address* out, std::size_t bytes, CUmemPoolHandle_st* pool, CUstream_st* stream) {
  if (current() == nullptr || pool->device != current()->device) return Status::invalid_context;
  touch_pool(stream);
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

Status capture_info(CUstream_st* stream, cuda::CaptureStatus* out, std::uint64_t* id, CUgraph_st** /*graph*/,
                    CUgraphNode_st* const** /*last*/, std::size_t* /*last_count*/) {
  *id = capture_id;
  return capture_status(stream, out);
}

Status resident_clusters(int* out, CUfunc_st*, const cuda::LaunchConfig* config) {
  const cuda::LaunchAttribute& extents = config->attributes[0];
  const bool valid = extents.id == cuda::LaunchAttribute::Id::cluster_extents && extents.value[0] <= 8 &&
                     config->grid[0] % extents.value[0] == 0;
  if (!valid) return Status::invalid_value;
  const CUctx_st& context = *owner_of(config->stream);
  const auto cluster = static_cast<int>(extents.value[0]);
  if (context.green_sms == 0) return give(out, fake->resident_clusters);
  return give(out, cluster <= context.largest_cluster ? context.green_sms / cluster : 0);
}

Status launch_with(const cuda::LaunchConfig* config, CUfunc_st* function, void** parameters, void**) {
  const auto& [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
  CUctx_st* context = owner_of(stream);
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
  if (const std::scoped_lock lock(mutex); fake->captured == nullptr || stream != fake->captured)
    context->is_busy = true;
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
    .synchronize = synchronize,
    .stream_context = [](CUstream_st* stream,
                         CUctx_st** out) { return ++fake->context_queries, give(out, stream->context); },
    .capture_status = capture_status,
    .exchange_capture_mode = [](cuda::CaptureMode* mode) { return std::swap(*mode, capture_mode), ok; },
    .capture_info = capture_info,
    .create_user_object =
        [](CUuserObject_st** out, void* data, void (*destroy)(void*), unsigned, unsigned) {
          return give(out, &graph_objects.emplace_back(CUuserObject_st{data, destroy}));
        },
    .retain_user_object = [](CUgraph_st*, CUuserObject_st*, unsigned, unsigned) { return ok; },
    .begin_capture = [](CUstream_st* stream, cuda::CaptureMode) { return give(&fake->captured, stream); },
    .end_capture = [](CUstream_st*, CUgraph_st**) { return ++capture_id, give(&fake->captured, nullptr); },
    .destroy_graph = [](CUgraph_st*) { return fake->destroy_graph(), ok; },
    .instantiate_graph = [](CUgraphExec_st**, CUgraph_st*, unsigned long long) { return ok; },
    .launch_graph = [](CUgraphExec_st*, CUstream_st*) { return ++fake->graph_launches, ok; },
    .destroy_graph_instance = [](CUgraphExec_st*) { return ok; },
    .create_stream = [](CUstream_st** out, unsigned) { return give(out, new CUstream_st{current()}); },
    .destroy_stream = [](CUstream_st* stream) { return delete stream, ok; },
    .synchronize_stream = [](CUstream_st* stream) { return touch_pool(stream), ok; },
    .wait_for_event = wait_for_event,
    .create_event = [](CUevent_st** out, unsigned) { return ++fake->live_events, give(out, new CUevent_st); },
    .destroy_event = [](CUevent_st* event) { return delete event, --fake->live_events, ok; },
    .record_event =
        [](CUevent_st* event, CUstream_st* stream) {
          return give(event, CUevent_st{fake->clock_us, owner_of(stream)});
        },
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
    .free_async = [](Address address, CUstream_st* stream) { return touch_pool(stream), release(address); },
    .copy_to_device = [](Address to, const void* from,
                         std::size_t bytes) { return copy(std::bit_cast<void*>(to), from, bytes); },
    .copy_to_host = [](void* to, Address from,
                       std::size_t bytes) { return copy(to, std::bit_cast<void*>(from), bytes); },
    .copy_async =
        [](Address to, Address from, std::size_t bytes, CUstream_st*) {
          return std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes), ok;
        },
    .fill_async = fill,
    .pointer_attributes = pointer_attributes,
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
    .green_context =
        [](CUstream_st* stream, CUgreenCtx_st** out) {
          return give(out,
                      owner_of(stream)->green_sms > 0 ? reinterpret_cast<CUgreenCtx_st*>(owner_of(stream)) : nullptr);
        },
    .context_resource = [](CUctx_st* context, cuda::SmResource* out,
                           cuda::ResourceType) { return give(&out->count, static_cast<unsigned>(context->green_sms)); },
};

}  // namespace

FakeDriver::FakeDriver() {
  fake = this;
  for (auto* contexts : {&primary_contexts, &own_contexts}) {
    for (CUctx_st& context : *contexts) context.is_busy = false;
  }
  for (CUctx_st& green : green_contexts) green.is_busy = false;
  cuda::replace_driver(&table);
}

FakeDriver::~FakeDriver() {
  cuda::replace_driver(nullptr);
  for (const auto& [memory, bytes] : std::exchange(unmapped_ranges, {})) {
    allocations.erase(std::bit_cast<Address>(memory));
    munmap(memory, bytes);
  }
  context_depth = 0;
  fake = nullptr;
}

CUstream_st* FakeDriver::green_stream(int sms, int largest_cluster) {
  return &green_streams.emplace_back(CUstream_st{&green_contexts.emplace_back(CUctx_st{0, sms, largest_cluster})});
}

void* FakeDriver::unmapped_memory(std::size_t bytes, bool reserved) {
  void* memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  unmapped_ranges.emplace_back(memory, bytes);
  if (reserved) allocations[std::bit_cast<Address>(memory)] = {bytes, 0, false};
  return memory;
}

void FakeDriver::destroy_graph() {
  captured = nullptr;
  ++capture_id;
  for (const auto& [data, destroy] : std::exchange(graph_objects, {})) destroy(data);
}

bool FakeDriver::is_busy() {
  return primary_contexts[0].is_busy || own_contexts[0].is_busy ||
         std::ranges::any_of(green_contexts, &CUctx_st::is_busy);
}

CUctx_st* FakeDriver::context_of(CUstream_st* stream) { return stream->context; }
CUctx_st* FakeDriver::primary_context(int device) { return &primary_contexts.at(static_cast<std::size_t>(device)); }
CUctx_st* FakeDriver::own_context(int device) { return &own_contexts.at(static_cast<std::size_t>(device)); }
CUstream_st* FakeDriver::stream(int device) { return &streams.at(static_cast<std::size_t>(device)); }
CUctx_st* FakeDriver::current_context() { return current(); }

}  // namespace tilejit::test
