#include <tilejit/array.hpp>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "runtime/artifact/geometry.hpp"
#include "runtime/launch/backend.hpp"

namespace tilejit {
namespace {

Bits load_element(const std::byte* data, DType dtype, std::int64_t index) {
  const std::byte* const place = data + index * bits_of(dtype) / 8;
  return is_packed(dtype) ? from_low_bits(load_bits(place, DType::u8) >> index * bits_of(dtype) % 8, dtype)
                          : load_bits(place, dtype);
}

/// Packed elements must come in order.
void store_element(std::byte* data, DType dtype, std::int64_t index, Bits value) {
  std::byte* const place = data + index * bits_of(dtype) / 8;
  if (!is_packed(dtype)) return store_bits(place, dtype, value);
  const auto shift = index * bits_of(dtype) % 8;
  store_bits(place, DType::u8, (load_bits(place, DType::u8) & ((1U << shift) - 1)) | value << shift);
}

void convert_all(const void* source, DType from, void* destination, DType to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const Bits value = load_element(static_cast<const std::byte*>(source), from, i);
    store_element(static_cast<std::byte*>(destination), to, i, convert(value, from, to));
  }
}

void check_packing(const TensorView& view, std::int64_t offset) {
  if (view.size() > 0 && (view.bytes().fault() != nullptr || offset % elements_in_byte(view.dtype()) != 0))
    fail("a tensor of {} with shape {} {}.", view.dtype(), to_string(view.shape()), packing_fault);
}

}  // namespace

Array::Array(std::shared_ptr<void> memory, DType dtype, const Dims& shape, Device device)
    : TensorView(Unchecked{}, memory.get(), dtype, shape, dense_strides(shape), device), memory_(std::move(memory)) {
  check_packing(*this, 0);
}

TensorView Array::view(const Dims& shape, const Dims& strides, std::int64_t offset) const {
  TensorView view(Unchecked{}, data(), dtype(), shape, strides, device());
  if (view.size() == 0) return view;
  const Reach reach = reach_of(shape, strides);
  if (offset < -reach.lowest || offset >= size() - reach.highest) {
    fail("a view of shape {} with strides {} at offset {} reaches outside its array of {} elements.", to_string(shape),
         to_string(strides), offset, size());
  }
  check_packing(view, offset);
  view.data_.address = static_cast<std::byte*>(data()) + bytes_for(dtype(), offset);
  return view;
}

void Array::assign_bytes(std::span<const std::byte> bytes, std::size_t byte_offset) const {
  const std::size_t room = byte_count(shape(), dtype());
  if (byte_offset > room || bytes.size() > room - byte_offset)
    fail("{} bytes at offset {} don't fit in an array of {}.", bytes.size(), byte_offset, room);
  detail::Backend::of(device()).write(static_cast<std::byte*>(data()) + byte_offset, bytes.data(), bytes.size());
}

void Array::read_into(void* values, DType as) const {
  const auto& backend = detail::Backend::of(device());
  if (as == dtype()) return backend.read(data(), values, byte_count(shape(), dtype()));
  std::vector<std::byte> raw(byte_count(shape(), dtype()));
  backend.read(data(), raw.data(), raw.size());
  convert_all(raw.data(), dtype(), values, as, size());
}

void Array::write(const void* values, std::size_t count, DType from, std::size_t value_bytes) const {
  const std::size_t wanted = byte_count(shape(), from) / value_bytes;
  if (count != wanted) {
    fail("an array of shape {} takes {} values but was given {}.", to_string(shape()), wanted, count);
  }
  const auto& backend = detail::Backend::of(device());
  if (from == dtype()) return backend.write(data(), values, byte_count(shape(), dtype()));
  std::vector<std::byte> raw(byte_count(shape(), dtype()));
  convert_all(values, from, raw.data(), dtype(), size());
  backend.write(data(), raw.data(), raw.size());
}

}  // namespace tilejit
