#pragma once
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "inspect/sim/arguments.hpp"
#include "inspect/sim/bytes.hpp"
#include "inspect/sim/interpreter/visibility.hpp"

namespace tilejit::sim {

/// A tensor, a tile or a variable in the interpreter.
class Array {
 public:
  /// The offset of what lies outside a tensor or past a slice's `valid` count.
  static constexpr std::int64_t outside = std::numeric_limits<std::int64_t>::min();

  Array(Argument& argument, const Origins& origins);
  Array(const ir::Buffer& tile, Origins& origins);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }

  /// Whether one iteration of a `Parallel` loop could see what another writes here.
  bool is_contended() const { return contended_; }

  /// What `index` in dimension `dim` adds to an element's offset, or `outside`. Throws if that leaves a tile.
  std::int64_t offset_along(std::size_t dim, std::int64_t index, const Location& where) const {
    if (index >= 0 && index < shape_[dim]) return index * strides_[dim];
    if (!is_global_) fail_outside(dim, index, where);
    return outside;
  }

  Bytes at(std::int64_t offset) const { return base_ + offset * size_of(dtype_); }
  Value read(std::int64_t offset) const {
    if (offset == outside) return {};
    const Bytes element = at(offset);
    if (is_all_memory_) require_mapped(name_, element.data, size_of(dtype_), false);
    return visibility_ != nullptr && visibility_->is_hidden(element.data) ? Value{0, Origin::other_block}
                                                                          : element.load(dtype_);
  }
  void write(std::int64_t offset, Value value, const Location& where, bool atomically = false) const;

  /// From now on, what other blocks have written and not handed over reads as undefined. Null ends that.
  void watch(Visibility* visibility) { visibility_ = visibility; }

  /// Makes a tile undefined, as it is when a block starts.
  void forget() { storage_.forget(origin_); }

  /// All of a tile.
  const Storage& contents() const { return storage_; }
  void assign(Storage contents) {
    storage_ = std::move(contents);
    base_ = storage_.at(0);
  }

 private:
  [[noreturn]] void fail_outside(std::size_t dim, std::int64_t index, const Location& where) const;

  std::string name_;
  DType dtype_;
  bool is_global_;
  bool is_all_memory_ = false;
  bool contended_;
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  const Origins& origins_;
  Origin origin_ = Origin::defined;
  Storage storage_;
  Bytes base_;
  Visibility* visibility_ = nullptr;
};

inline std::int64_t add_offsets(std::int64_t a, std::int64_t b) {
  return a == Array::outside || b == Array::outside ? Array::outside : a + b;
}

}  // namespace tilejit::sim
