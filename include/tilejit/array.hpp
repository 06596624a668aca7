#pragma once
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <tilejit/device.hpp>
#include <tilejit/number.hpp>
#include <tilejit/tensor_view.hpp>
#include <vector>

namespace tilejit {

/// A dense tensor that owns its memory; copies share it. Making, filling, reading and freeing one wait for the device,
/// so none of them may happen during a graph capture.
class Array : public TensorView {
 public:
  /// Part of this array, which must outlive the view. Strides and `offset` count elements.
  TensorView view(const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;

  /// Replaces every element, converting as `cast` does. A vector of `std::byte` is copied as it is.
  template <class T>
  void assign(const std::vector<T>& values) const {
    if constexpr (std::same_as<T, std::byte>) {
      write(values.data(), values.size(), dtype(), 1);
    } else if constexpr (std::same_as<T, bool>) {
      assign(std::vector<std::uint8_t>(values.begin(), values.end()));
    } else {
      write(values.data(), values.size(), detail::host_dtype<T>(), sizeof(T));
    }
  }

  /// Replaces the memory from `byte_offset` on, as with a tensor in a mapped file.
  void assign_bytes(std::span<const std::byte> bytes, std::size_t byte_offset = 0) const;

  /// Every element, converted as `cast` does; for `std::byte`, the memory as it is.
  template <class T>
  std::vector<T> download() const {
    const auto count = static_cast<std::size_t>(size());
    if constexpr (std::same_as<T, std::byte>) {
      return read<T>(static_cast<std::size_t>(bytes_for(dtype(), size())), dtype());
    } else if constexpr (std::same_as<T, bool>) {
      const auto flags = read<std::uint8_t>(count, DType::boolean);
      return std::vector<bool>(flags.begin(), flags.end());
    } else {
      return read<T>(count, detail::host_dtype<T>());
    }
  }

 private:
  friend class Device;
  Array(std::shared_ptr<void> memory, DType dtype, const Dims& shape, Device device);

  template <class T>
  std::vector<T> read(std::size_t count, DType as) const {
    std::vector<T> values(count);
    read_into(values.data(), as);
    return values;
  }
  void read_into(void* values, DType as) const;
  void write(const void* values, std::size_t count, DType from, std::size_t value_bytes) const;

  std::shared_ptr<void> memory_;
};

template <class T>
Array Device::upload(const std::vector<T>& values, const Dims& shape, DType dtype) const {
  Array array = empty(shape, dtype);
  array.assign(values);
  return array;
}

}  // namespace tilejit
