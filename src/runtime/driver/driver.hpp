// The part of the CUDA driver API that tilejit uses, declared here so that building needs no toolkit.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUgreenCtx_st;
struct CUkern_st;
struct CUlib_st;
struct CUmemPoolHandle_st;
struct CUstream_st;
struct CUuserObject_st;

namespace tilejit::cuda {

using Address = unsigned long long;

enum class Status : int {
  success = 0,
  invalid_value = 1,
  stub_library = 34,
  invalid_context = 201,
  implicit_capture = 906
};
enum class DeviceAttribute : int { sm_count = 16, l2_bytes = 38, capability_major = 75, capability_minor = 76 };
enum class KernelAttribute : int { max_dynamic_shared_bytes = 8 };
enum class PointerAttribute : int { memory_type = 2, device_ordinal = 9, range_start = 11, range_bytes = 12 };
enum class MemoryType : int { none = 0, device = 2 };
enum class MapElement : int { u8 = 0, u16 = 1, u32 = 2, u64 = 4, f16 = 6, f32 = 7, bf16 = 9 };
enum class MapInterleave : int { none = 0 };
enum class MapSwizzle : int { none = 0, bytes_32 = 1, bytes_64 = 2, bytes_128 = 3 };
enum class MapPromotion : int { bytes_128 = 2, bytes_256 = 3 };
enum class MapFill : int { zero = 0 };
enum class CaptureStatus : int { none = 0, active = 1 };
enum class CaptureMode : int { this_thread = 1, relaxed = 2 };
enum class PoolAttribute : int { release_threshold = 4 };
enum class ResourceType : int { sms = 1 };

inline constexpr unsigned non_blocking_stream = 1, untimed_event = 2, unsynchronized_destructor = 1, move_reference = 1;

struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

struct LaunchAttribute {
  enum class Id : int { cooperative = 2, cluster_extents = 4, early_start = 6 };
  Id id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  CUstream_st* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};

struct SmResource {
  ResourceType type;
  std::array<std::byte, 92> internal;
  unsigned count;
  std::array<std::byte, 44> unused;
};

struct Driver {
  Status (*init)(unsigned flags);
  Status (*version)(int*);  ///< Needs no `init`.
  Status (*error_name)(Status, const char**);
  Status (*error_text)(Status, const char**);

  Status (*device_count)(int*);
  Status (*device_get)(int* device, int ordinal);
  Status (*device_name)(char*, int length, int device);
  Status (*device_attribute)(int*, DeviceAttribute, int device);

  Status (*retain_primary_context)(CUctx_st**, int device);
  Status (*current_context)(CUctx_st**);
  Status (*context_id)(CUctx_st*, unsigned long long*);
  Status (*current_device)(int*);
  Status (*push_context)(CUctx_st*);
  Status (*pop_context)(CUctx_st**);
  Status (*synchronize)();
  Status (*stream_context)(CUstream_st*, CUctx_st**);
  Status (*capture_status)(CUstream_st*, CaptureStatus*);
  Status (*exchange_capture_mode)(CaptureMode*);
  Status (*capture_info)(CUstream_st*, CaptureStatus*, std::uint64_t* id, CUgraph_st**, CUgraphNode_st* const** last,
                         std::size_t* last_count);
  Status (*create_user_object)(CUuserObject_st**, void* data, void (*destroy)(void*), unsigned references,
                               unsigned flags);
  Status (*retain_user_object)(CUgraph_st*, CUuserObject_st*, unsigned references, unsigned flags);
  Status (*begin_capture)(CUstream_st*, CaptureMode);
  Status (*end_capture)(CUstream_st*, CUgraph_st**);
  Status (*destroy_graph)(CUgraph_st*);
  Status (*instantiate_graph)(CUgraphExec_st**, CUgraph_st*, unsigned long long flags);
  Status (*launch_graph)(CUgraphExec_st*, CUstream_st*);
  Status (*destroy_graph_instance)(CUgraphExec_st*);

  Status (*create_stream)(CUstream_st**, unsigned flags);
  Status (*destroy_stream)(CUstream_st*);
  Status (*synchronize_stream)(CUstream_st*);
  Status (*wait_for_event)(CUstream_st*, CUevent_st*, unsigned flags);

  Status (*create_event)(CUevent_st**, unsigned flags);
  Status (*destroy_event)(CUevent_st*);
  Status (*record_event)(CUevent_st*, CUstream_st*);
  Status (*elapsed_time)(float* milliseconds, CUevent_st* start, CUevent_st* end);

  Status (*allocate)(Address*, std::size_t);
  Status (*free)(Address);
  Status (*create_pool)(CUmemPoolHandle_st**, const PoolProperties*);
  Status (*set_pool_attribute)(CUmemPoolHandle_st*, PoolAttribute, void* value);
  Status (*allocate_async)(Address*, std::size_t, CUmemPoolHandle_st*, CUstream_st*);
  Status (*free_async)(Address, CUstream_st*);
  Status (*copy_to_device)(Address, const void*, std::size_t);
  Status (*copy_to_host)(void*, Address, std::size_t);
  Status (*copy_async)(Address to, Address from, std::size_t, CUstream_st*);
  Status (*fill_async)(Address, unsigned char, std::size_t, CUstream_st*);
  Status (*pointer_attributes)(unsigned count, const PointerAttribute*, void** values, Address);

  Status (*load_library)(CUlib_st**, const void* code, int* jit_options, void** jit_values, unsigned jit_count,
                         int* options, void** values, unsigned count);
  Status (*unload_library)(CUlib_st*);
  Status (*library_kernel)(CUkern_st**, CUlib_st*, const char* symbol);
  Status (*set_kernel_attribute)(KernelAttribute, int value, CUkern_st*, int device);
  Status (*kernel_function)(CUfunc_st**, CUkern_st*);
  Status (*blocks_per_sm)(int*, CUfunc_st*, int threads, std::size_t shared_bytes);
  Status (*resident_clusters)(int*, CUfunc_st*, const LaunchConfig*);
  Status (*encode_tensor_map)(TensorMap*, MapElement, std::uint32_t rank, void* base, const std::uint64_t* extents,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                              MapInterleave, MapSwizzle, MapPromotion, MapFill);
  Status (*launch)(CUfunc_st*, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, CUstream_st*, void** parameters, void** extra);
  Status (*launch_with)(const LaunchConfig*, CUfunc_st*, void** parameters, void** extra);

  // Null before CUDA 12.4, which has no green contexts.
  Status (*green_context)(CUstream_st*, CUgreenCtx_st**);
  Status (*context_resource)(CUctx_st*, SmResource*, ResourceType);

  /// An exported symbol keeps its signature for ever, which a name given to cuGetProcAddress does not.
  template <class Visit>
  void for_each_function(Visit visit) {
    visit("cuInit", init);
    visit("cuDriverGetVersion", version);
    visit("cuGetErrorName", error_name);
    visit("cuGetErrorString", error_text);
    visit("cuDeviceGetCount", device_count);
    visit("cuDeviceGet", device_get);
    visit("cuDeviceGetName", device_name);
    visit("cuDeviceGetAttribute", device_attribute);
    visit("cuDevicePrimaryCtxRetain", retain_primary_context);
    visit("cuCtxGetCurrent", current_context);
    visit("cuCtxGetId", context_id);
    visit("cuCtxGetDevice", current_device);
    visit("cuCtxPushCurrent_v2", push_context);
    visit("cuCtxPopCurrent_v2", pop_context);
    visit("cuCtxSynchronize", synchronize);
    visit("cuStreamGetCtx", stream_context);
    visit("cuStreamIsCapturing", capture_status);
    visit("cuThreadExchangeStreamCaptureMode", exchange_capture_mode);
    visit("cuStreamGetCaptureInfo_v2", capture_info);
    visit("cuUserObjectCreate", create_user_object);
    visit("cuGraphRetainUserObject", retain_user_object);
    visit("cuStreamBeginCapture_v2", begin_capture);
    visit("cuStreamEndCapture", end_capture);
    visit("cuGraphDestroy", destroy_graph);
    visit("cuGraphInstantiateWithFlags", instantiate_graph);
    visit("cuGraphLaunch", launch_graph);
    visit("cuGraphExecDestroy", destroy_graph_instance);
    visit("cuStreamCreate", create_stream);
    visit("cuStreamDestroy_v2", destroy_stream);
    visit("cuStreamSynchronize", synchronize_stream);
    visit("cuStreamWaitEvent", wait_for_event);
    visit("cuEventCreate", create_event);
    visit("cuEventDestroy_v2", destroy_event);
    visit("cuEventRecord", record_event);
    visit("cuEventElapsedTime", elapsed_time);
    visit("cuMemAlloc_v2", allocate);
    visit("cuMemFree_v2", free);
    visit("cuMemPoolCreate", create_pool);
    visit("cuMemPoolSetAttribute", set_pool_attribute);
    visit("cuMemAllocFromPoolAsync", allocate_async);
    visit("cuMemFreeAsync", free_async);
    visit("cuMemcpyHtoD_v2", copy_to_device);
    visit("cuMemcpyDtoH_v2", copy_to_host);
    visit("cuMemcpyDtoDAsync_v2", copy_async);
    visit("cuMemsetD8Async", fill_async);
    visit("cuPointerGetAttributes", pointer_attributes);
    visit("cuLibraryLoadData", load_library);
    visit("cuLibraryUnload", unload_library);
    visit("cuLibraryGetKernel", library_kernel);
    visit("cuKernelSetAttribute", set_kernel_attribute);
    visit("cuKernelGetFunction", kernel_function);
    visit("cuOccupancyMaxActiveBlocksPerMultiprocessor", blocks_per_sm);
    visit("cuOccupancyMaxActiveClusters", resident_clusters);
    visit("cuTensorMapEncodeTiled", encode_tensor_map);
    visit("cuLaunchKernel", launch);
    visit("cuLaunchKernelEx", launch_with);
  }

  template <class Visit>
  void for_each_optional_function(Visit visit) {
    visit("cuStreamGetGreenCtx", green_context);
    visit("cuCtxGetDevResource", context_resource);
  }

  /// Throws "can't <action>: <the driver's reason>" unless `status` is success.
  void check(Status status, std::string_view action) const {
    if (status != Status::success) raise(status, action);
  }
  [[noreturn]] void raise(Status status, std::string_view action) const;
};

using StreamOwner = std::unique_ptr<CUstream_st, Status (*)(CUstream_st*)>;

/// A non-blocking one, in the current context.
StreamOwner new_stream(const Driver& driver, std::string_view action = "create a stream");

/// Opens a driver library without starting it.
Driver load_driver(const std::string& library);

/// The system's driver, loaded on first use, unless it has been replaced. Throws if there is none.
const Driver& driver();

/// For tests. Devices that are already open keep their table, so it must never be destroyed. Null undoes this.
void replace_driver(const Driver* table);

}  // namespace tilejit::cuda
