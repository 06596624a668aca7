// Tensors and tiles, and the elements and regions within them.
#pragma once
#include <concepts>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tilejit/lang/expr.hpp>
#include <variant>
#include <vector>

namespace tilejit::ir {
struct Region;
}  // namespace tilejit::ir

namespace tilejit::lang {

/// A shape: `{M, K}`, or a vector of C++ integers or of `Expr`s.
class Extents {
 public:
  Extents(std::initializer_list<Operand> extents) : extents_(extents) {}
  template <class T>
    requires std::integral<T> || std::same_as<T, Expr>
  Extents(const std::vector<T>& extents, detail::Location where = detail::Location::current()) {
    for (const T& extent : extents) extents_.emplace_back(extent, where);
  }

 private:
  friend detail::Access;
  std::vector<Operand> extents_;
};

/// As an index: the whole of a dimension.
inline constexpr struct All {
} all;

struct SliceOptions {
  std::optional<Expr> valid = std::nullopt;  ///< Reads past this many positions are padded, and writes dropped.
};

/// A range of one dimension, from `slice`, `all` or `gather`.
class Slice {
 public:
  Slice(All /*all*/, detail::Location where = detail::Location::current()) : where_(where) {}

 private:
  friend detail::Access;
  friend class Buffer;
  std::shared_ptr<const ir::ExprNode> start_;  ///< Null for `all`.
  std::shared_ptr<const ir::ExprNode> valid_;
  std::shared_ptr<const ir::Region> indices_;  ///< Of a gather.
  int size_ = 0;
  detail::Location where_;
};

/// `size` positions from `start` on. `size` must be known while tracing.
Slice slice(const Operand& start, const Operand& size, const SliceOptions& options = {});

/// `A(i, j)`. As a value it is a snapshot: it keeps what the element held at this point of the kernel.
class Element : public Expr {
 public:
  Element(const Element&) = default;

  // Only `A(i, j)` itself can be assigned to, never a named snapshot of it.
  void operator=(const Element& value) &&;
  void operator=(const Operand& value) &&;
  void operator+=(const Operand& value) &&;
  void operator-=(const Operand& value) &&;
  void operator*=(const Operand& value) &&;
  void operator/=(const Operand& value) &&;

 private:
  friend detail::Access;
  Element(const Expr& value, std::shared_ptr<const ir::ExprNode> load, detail::Location where)
      : Expr(value), load_(std::move(load)), where_(where) {}

  std::shared_ptr<const ir::ExprNode> load_;  ///< Gives the place.
  detail::Location where_;
};

class Buffer;

/// What tile operations take: a whole buffer, `A(b, slice(start, size), all)`, or an element as the origin of a region
/// that is shaped like the operation's other side.
class Region {
 public:
  Region(const Buffer& buffer, detail::Location where = detail::Location::current());
  Region(const Element& origin);

  Region(const Region&) = default;
  Region& operator=(const Region&) = delete;  ///< Use `copy`.

 private:
  friend detail::Access;
  explicit Region(std::shared_ptr<const ir::Region> region) : region_(std::move(region)) {}

  std::shared_ptr<const ir::Region> region_;
  bool is_origin_ = false;
};

namespace detail {

template <class T>
concept Value = std::convertible_to<const T&, Operand>;

template <class T>
concept Subscript = Value<T> || std::convertible_to<const T&, Slice>;

}  // namespace detail

/// A handle to a tensor, a workspace or a tile. Copies of it name the same memory.
class Buffer {
 public:
  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = delete;  ///< Use `copy`.

  /// An `Element` if every subscript is a plain index, else a `Region`. Plain indices drop their dimension.
  template <detail::Subscript... Rest>
  auto operator()(const Operand& first, const Rest&... rest) const {
    if constexpr ((detail::Value<Rest> && ...)) {
      return element({first, Operand(rest)...});
    } else {
      return region({first, subscript(rest)...});
    }
  }
  template <detail::Subscript... Rest>
  Region operator()(const Slice& first, const Rest&... rest) const {
    return region({first, subscript(rest)...});
  }

  DType dtype() const;
  int rank() const;

 protected:
  explicit Buffer(std::shared_ptr<const ir::BufferNode> buffer) : buffer_(std::move(buffer)) {}

 private:
  friend detail::Access;
  using Subscript = std::variant<Operand, Slice>;
  static Subscript subscript(const Operand& index) { return index; }
  static Subscript subscript(const Slice& range) { return range; }
  Element element(std::initializer_list<Operand> indices) const;
  Region region(std::initializer_list<Subscript> subscripts) const;

  std::shared_ptr<const ir::BufferNode> buffer_;
};

/// Promises about a tensor argument. A view that breaks one is an error at launch, never a new compile.
struct TensorOptions {
  int alignment = 0;  ///< Bytes that the base and every stride but the last are a multiple of; 0 promises nothing.
  bool contiguous = false;  ///< The last stride is 1.
  bool exclusive = false;   ///< No other argument is the same view, unless both are only read.
  Number outside = 0;       ///< What a read outside the tensor gives. For a table of indices, -1 leads nowhere.
  /// The kernel is right where another argument is the same view. Needed only where the compiler can't prove that.
  bool in_place = false;
  /// Nothing that may still be running when the call starts writes it, and nor does the call. A kernel that starts
  /// early then loads it before the last one has ended.
  bool constant = false;
};

/// A launch argument in global memory. Arguments are passed in the order of their declarations.
class Tensor : public Buffer {
 public:
  Tensor(std::string_view name, const Extents& shape, DType dtype, TensorOptions options = {},
         detail::Location where = detail::Location::current());
};

/// A block's array, in shared memory or in registers. Its contents start undefined.
class Tile : public Buffer {
 public:
  std::vector<int> shape() const;

 private:
  friend detail::Access;
  using Buffer::Buffer;
};

// `name` is for messages and the CUDA text.
Tile alloc_shared(const Extents& shape, DType dtype, std::string_view name = {},
                  detail::Location where = detail::Location::current());
Tile alloc_fragment(const Extents& shape, DType dtype, std::string_view name = {},
                    detail::Location where = detail::Location::current());

/// Global memory that lives for one call, so that a function's kernels can hand results on. It starts undefined.
Buffer alloc_global(const Extents& shape, DType dtype, std::string_view name = {},
                    detail::Location where = detail::Location::current());

}  // namespace tilejit::lang
