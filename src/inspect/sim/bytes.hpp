// Memory that knows which of its bytes are undefined.
#pragma once
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "inspect/sim/value.hpp"

namespace tilejit::sim {

/// A pointer to data and to the origin of each of its bytes.
struct Bytes {
  std::byte* data = nullptr;
  Origin* origins = nullptr;  ///< Null for the caller's memory, which is always defined.

  Bytes operator+(std::int64_t offset) const {
    return {data + offset, origins == nullptr ? nullptr : origins + offset};
  }

  Origin origin(int count) const {
    Origin result = Origin::defined;
    if (origins != nullptr) {
      for (int i = 0; i < count; ++i) result = merge(result, origins[i]);
    }
    return result;
  }

  void mark(std::int64_t count, Origin origin) const {
    if (origins != nullptr) std::memset(origins, static_cast<int>(origin), count);
  }

  Value load(DType dtype) const { return {load_bits(data, dtype), origin(size_of(dtype))}; }

  void store(DType dtype, Value value) const {
    store_bits(data, dtype, value.bits);
    mark(size_of(dtype), value.origin);
  }

  void copy_from(Bytes source, int count) const {
    std::memmove(data, source.data, count);
    if (origins != nullptr && source.origins != nullptr) {
      std::memmove(origins, source.origins, count);
    } else {
      mark(count, Origin::defined);
    }
  }

  void clear(int count) const {
    std::memset(data, 0, count);
    mark(count, Origin::defined);
  }
};

/// Owns what `Bytes` points to.
class Storage {
 public:
  explicit Storage(std::int64_t size = 0) : data_(size), origins_(size) {}

  Bytes at(std::int64_t offset) { return {data_.data() + offset, origins_.data() + offset}; }
  std::int64_t size() const { return std::ssize(data_); }
  void forget(Origin origin) { std::ranges::fill(origins_, origin); }

 private:
  std::vector<std::byte> data_;
  std::vector<Origin> origins_;
};

}  // namespace tilejit::sim
