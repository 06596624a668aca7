#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <tilejit/dims.hpp>
#include <tilejit/dtype.hpp>
#include <vector>

struct CUstream_st;

namespace tilejit {

class Array;
namespace detail {
class Backend;
}  // namespace detail

/// A `cudaStream_t` or `CUstream` that the caller owns; by default the null stream. CPU devices ignore it.
class Stream {
 public:
  Stream(CUstream_st* handle = nullptr) : handle_(handle) {}
  CUstream_st* handle() const { return handle_; }

 private:
  CUstream_st* handle_;
};

/// What choosing tile sizes depends on. The defaults are an H100 SXM's.
struct GpuTraits {
  int capability = 90;  ///< The compute capability, times ten.
  int sm_count = 132;
  int shared_bytes = 227 * 1024;  ///< The most that one block may have.
  bool operator==(const GpuTraits&) const = default;
};

/// Where tensors live and kernels run. Cheap to copy, and valid until the process ends.
class Device {
 public:
  /// "cuda:0" ("cuda" is the same), "sim:sm_90a", "sim:sm_80", "interpreter", or "auto": the first GPU, else the
  /// simulator with a warning, unless the library is `tilejit::runtime`. A GPU request never falls back to the CPU.
  static Device open(std::string_view name);
  /// The GPU whose memory has this address, if there is one.
  static std::optional<Device> holding(const void* address);

  /// What `open` takes to give this device; never "auto".
  const std::string& name() const;
  /// For people: "NVIDIA H100 80GB HBM3 (sm_90a, 132 SMs)".
  const std::string& description() const;
  bool is_gpu() const;
  /// A simulator has its target's traits, with an H100's number of SMs; the interpreter has an H100's.
  GpuTraits traits() const;
  /// The same with the SMs of the stream's context, which are fewer in a green context.
  GpuTraits traits(Stream stream) const;

  /// Waits for all streams, and throws if a kernel failed.
  void synchronize() const;

  /// A dense array with undefined contents, aligned to 256 bytes.
  Array empty(const Dims& shape, DType dtype) const;

  /// A dense array of `values`; see `Array::assign`. Defined in <tilejit/array.hpp>.
  template <class T>
  Array upload(const std::vector<T>& values, const Dims& shape, DType dtype) const;

  bool operator==(const Device&) const = default;

 private:
  friend class detail::Backend;
  explicit Device(const detail::Backend* backend) : backend_(backend) {}

  const detail::Backend* backend_;
};

}  // namespace tilejit
