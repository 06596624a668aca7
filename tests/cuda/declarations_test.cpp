// Compares the hand-written declarations with NVIDIA's headers, where those are installed.
#include <bit>
#include <map>

#include "compiler/nvrtc/nvrtc.hpp"
#include "runtime/driver/driver.hpp"
#include "support/test.hpp"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>
#elif __has_include("/usr/local/cuda/include/cuda.h") && __has_include("/usr/local/cuda/include/nvrtc.h")
#include "/usr/local/cuda/include/cuda.h"
#include "/usr/local/cuda/include/nvrtc.h"
#endif

namespace tilejit::test {
namespace {

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12040

/// What the calling convention sees of a type: "*4" is a pointer to something of 4 bytes, "*?" a handle.
template <class T>
std::string abi_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_pointer_v<Plain>) {
    return '*' + abi_of<std::remove_pointer_t<Plain>>();
  } else if constexpr (std::is_arithmetic_v<Plain> || std::is_enum_v<Plain> || std::is_same_v<Plain, CUtensorMap> ||
                       std::is_same_v<Plain, cuda::TensorMap>) {
    return std::to_string(sizeof(Plain));
  } else {
    return "?";
  }
}

template <class Result, class... Parameters>
std::string abi_of(std::type_identity<Result (*)(Parameters...)> /*function*/) {
  return (abi_of<Result>() + ... + (' ' + abi_of<Parameters>()));
}

template <class Table>
std::map<std::string, std::string> declared_functions() {
  std::map<std::string, std::string> functions;
  const auto add = [&]<class Function>(const char* symbol, Function& /*function*/) {
    functions[symbol] = abi_of(std::type_identity<Function>());
  };
  Table().for_each_function(add);
  if constexpr (std::same_as<Table, cuda::Driver>) Table().for_each_optional_function(add);
  CHECK(functions.size() * sizeof(void*) == sizeof(Table));
  return functions;
}

// The header's macros turn a name into its current symbol, such as cuMemAlloc_v2.
#define SYMBOL(name) #name
#define REAL(name) \
  { SYMBOL(name), abi_of(std::type_identity<decltype(&(name))>()) }

TEST_CASE("the driver's functions are declared as in cuda.h") {
  const std::map<std::string, std::string> real{
      // clang-format off
      REAL(cuDriverGetVersion),
      REAL(cuInit), REAL(cuGetErrorName), REAL(cuGetErrorString), REAL(cuDeviceGetCount), REAL(cuDeviceGet),
      REAL(cuDeviceGetName), REAL(cuDeviceGetAttribute), REAL(cuDevicePrimaryCtxRetain), REAL(cuCtxGetCurrent), REAL(cuCtxGetId),
      REAL(cuCtxGetDevice), REAL(cuCtxPushCurrent), REAL(cuCtxPopCurrent), REAL(cuCtxSynchronize), REAL(cuStreamGetCtx),
      REAL(cuMemAlloc), REAL(cuMemFree), REAL(cuMemAllocFromPoolAsync), REAL(cuMemFreeAsync), REAL(cuMemcpyHtoD),
      REAL(cuMemcpyDtoH), REAL(cuPointerGetAttributes), REAL(cuLibraryLoadData), REAL(cuLibraryGetKernel),
      REAL(cuKernelSetAttribute), REAL(cuKernelGetFunction), REAL(cuOccupancyMaxActiveBlocksPerMultiprocessor),
      REAL(cuTensorMapEncodeTiled), REAL(cuLaunchKernel), REAL(cuLaunchKernelEx), REAL(cuOccupancyMaxActiveClusters),
      REAL(cuStreamIsCapturing), REAL(cuThreadExchangeStreamCaptureMode), REAL(cuEventCreate), REAL(cuEventDestroy),
      REAL(cuEventRecord), REAL(cuMemPoolCreate), REAL(cuMemPoolSetAttribute), REAL(cuMemcpyDtoDAsync), REAL(cuMemsetD8Async),
      REAL(cuLibraryUnload),
      REAL(cuUserObjectCreate), REAL(cuGraphRetainUserObject), REAL(cuStreamCreate), REAL(cuStreamDestroy),
      REAL(cuStreamSynchronize), REAL(cuStreamWaitEvent), REAL(cuStreamGetGreenCtx), REAL(cuCtxGetDevResource),
      REAL(cuStreamBeginCapture), REAL(cuStreamEndCapture), REAL(cuGraphDestroy), REAL(cuGraphInstantiate),
      REAL(cuGraphLaunch), REAL(cuGraphExecDestroy),
      // Its _v3 needs a driver for 12.3.
      {"cuStreamGetCaptureInfo_v2", abi_of(std::type_identity<CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                                                           const CUgraphNode**, size_t*)>())},
      // Its _v2 has the same type, and needs a driver for 12.8.
      {"cuEventElapsedTime", abi_of(std::type_identity<decltype(&cuEventElapsedTime)>())},
      // clang-format on
  };
  CHECK(declared_functions<cuda::Driver>() == real);
}

TEST_CASE("NVRTC's functions are declared as in nvrtc.h") {
  const std::map<std::string, std::string> real{
      REAL(nvrtcVersion),        REAL(nvrtcGetErrorString),    REAL(nvrtcCreateProgram), REAL(nvrtcDestroyProgram),
      REAL(nvrtcCompileProgram), REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog), REAL(nvrtcGetCUBINSize),
      REAL(nvrtcGetCUBIN),       REAL(nvrtcGetPTXSize),        REAL(nvrtcGetPTX)};
  CHECK(declared_functions<cuda::Nvrtc>() == real);
}

constexpr bool same(auto ours, auto real) { return static_cast<int>(ours) == static_cast<int>(real); }

using namespace cuda;
static_assert(alignof(TensorMap) >= alignof(CUtensorMap));
static_assert(same(Status::success, CUDA_SUCCESS) && same(Status::invalid_value, CUDA_ERROR_INVALID_VALUE));
static_assert(same(Status::stub_library, CUDA_ERROR_STUB_LIBRARY));
static_assert(same(Status::invalid_context, CUDA_ERROR_INVALID_CONTEXT));
static_assert(same(DeviceAttribute::sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(same(DeviceAttribute::capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(same(DeviceAttribute::capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(same(KernelAttribute::max_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
static_assert(same(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
static_assert(same(PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL));
static_assert(same(PointerAttribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR));
static_assert(same(PointerAttribute::range_bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE));
static_assert(same(ResourceType::sms, CU_DEV_RESOURCE_TYPE_SM) && sizeof(SmResource) == sizeof(CUdevResource));
static_assert(offsetof(SmResource, count) == offsetof(CUdevResource, sm.smCount));
static_assert(same(non_blocking_stream, CU_STREAM_NON_BLOCKING) && same(untimed_event, CU_EVENT_DISABLE_TIMING));
static_assert(same(unsynchronized_destructor, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
static_assert(same(move_reference, CU_GRAPH_USER_OBJECT_MOVE));
static_assert(same(MemoryType::device, CU_MEMORYTYPE_DEVICE));
static_assert(same(MapElement::u8, CU_TENSOR_MAP_DATA_TYPE_UINT8));
static_assert(same(MapElement::u16, CU_TENSOR_MAP_DATA_TYPE_UINT16));
static_assert(same(MapElement::u32, CU_TENSOR_MAP_DATA_TYPE_UINT32));
static_assert(same(MapElement::u64, CU_TENSOR_MAP_DATA_TYPE_UINT64));
static_assert(same(MapElement::f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16));
static_assert(same(MapElement::f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32));
static_assert(same(MapElement::bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16));
static_assert(same(MapInterleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE));
static_assert(same(MapSwizzle::none, CU_TENSOR_MAP_SWIZZLE_NONE));
static_assert(same(MapSwizzle::bytes_32, CU_TENSOR_MAP_SWIZZLE_32B));
static_assert(same(MapSwizzle::bytes_64, CU_TENSOR_MAP_SWIZZLE_64B));
static_assert(same(MapSwizzle::bytes_128, CU_TENSOR_MAP_SWIZZLE_128B));
static_assert(same(MapPromotion::bytes_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B));
static_assert(same(MapPromotion::bytes_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B));
static_assert(same(MapFill::zero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
static_assert(same(Status::implicit_capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
static_assert(same(DeviceAttribute::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(same(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(same(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE));
static_assert(same(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(same(PoolAttribute::release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
static_assert(same(LaunchAttribute::Id::cluster_extents, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
static_assert(same(LaunchAttribute::Id::early_start, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION));

TEST_CASE("the driver's structs are laid out as in cuda.h") {
  LaunchAttribute ours{LaunchAttribute::Id::cluster_extents, {2, 3, 5}};
  const auto attribute = std::bit_cast<CUlaunchAttribute>(ours);
  const auto [x, y, z] = attribute.value.clusterDim;
  CHECK(std::tuple(attribute.id, x, y, z) == std::tuple(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 2, 3, 5));
  CHECK(attribute.value.programmaticStreamSerializationAllowed == 2);

  const auto config =
      std::bit_cast<CUlaunchConfig>(LaunchConfig{{1, 2, 3}, {4, 5, 6}, 7, CU_STREAM_PER_THREAD, &ours, 8});
  CHECK(std::array{config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY,
                   config.blockDimZ, config.sharedMemBytes,
                   config.numAttrs} == std::array{1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U});
  CHECK((config.hStream == CU_STREAM_PER_THREAD && static_cast<void*>(config.attrs) == &ours));

  const auto pool = std::bit_cast<CUmemPoolProps>(PoolProperties{.device = 7});
  CHECK((pool.allocType == CU_MEM_ALLOCATION_TYPE_PINNED && pool.handleTypes == CU_MEM_HANDLE_TYPE_NONE));
  CHECK((pool.location.type == CU_MEM_LOCATION_TYPE_DEVICE && pool.location.id == 7));
}

#else

TEST_CASE("the declarations match NVIDIA's headers") { SKIP_TEST("CUDA's headers aren't installed"); }

#endif

}  // namespace
}  // namespace tilejit::test
