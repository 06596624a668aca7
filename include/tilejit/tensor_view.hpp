#pragma once
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tilejit/device.hpp>
#include <tilejit/dims.hpp>
#include <tilejit/dtype.hpp>

namespace tilejit {

namespace detail {
inline constexpr const char* host_memory_fault = "is not in GPU memory; copy a host tensor to the device first";
}  // namespace detail

/// Memory that the caller owns, seen as a tensor. Strides count elements and may be zero or negative.
///
/// The pointer is checked here, once. A launch that is given a bad one throws, naming the argument.
class TensorView {
 public:
  /// Any pointer. A view of a const one can't be an output.
  struct Pointer {
    Pointer(void* data) : address(data), writable(true) {}
    Pointer(const void* data) : address(const_cast<void*>(data)), writable(false) {}
    Pointer(std::nullptr_t) : address(nullptr), writable(true) {}
    void* address;
    bool writable;
  };

  TensorView(Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device);
  /// Dense, with the last index changing fastest.
  TensorView(Pointer data, DType dtype, const Dims& shape, Device device);
  /// For memory that the device's allocator vouches for, such as a framework's tensor. It doesn't ask the driver.
  static TensorView allocated(Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device);

  void* data() const { return data_.address; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  Device device() const { return device_; }
  bool writable() const { return data_.writable; }
  /// The number of elements.
  std::int64_t size() const;
  /// For a packed dtype such as u4, the u8 view that holds its elements. Any other view comes back as it is.
  TensorView bytes() const;
  /// The same memory with its last two dimensions swapped.
  TensorView transposed() const;
  /// The same with its first `count` dimensions as one, if their strides allow that and its extent is below 2^31.
  /// With 0, it gains a first one.
  std::optional<TensorView> merged(int count) const;
  /// Another view that lies within this one's memory, from so many bytes after its first element. It isn't checked
  /// again.
  TensorView part(std::int64_t byte_offset, DType dtype, const Dims& shape, const Dims& strides) const;
  /// Why the device can't use this memory, or null if it can.
  const char* fault() const { return fault_; }
  /// Whether nothing was allocated at this address when the view was made, as with memory that a graph will allocate. A
  /// launch checks such a view again, unless it is being captured.
  bool was_unallocated() const { return was_unallocated_; }

 private:
  friend class Array;
  struct Unchecked {};
  TensorView(Unchecked, Pointer data, DType dtype, const Dims& shape, const Dims& strides, Device device);

  Pointer data_;
  DType dtype_;
  bool was_unallocated_ = false;
  Dims shape_;
  Dims strides_;
  Device device_;
  const char* fault_ = nullptr;
};

}  // namespace tilejit
