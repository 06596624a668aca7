// Scalar values that are computed on the GPU.
#pragma once
#include <memory>
#include <source_location>
#include <string_view>
#include <tilejit/dtype.hpp>
#include <tilejit/error.hpp>
#include <tilejit/number.hpp>
#include <utility>

namespace tilejit::ir {
struct ExprNode;
struct BufferNode;
}  // namespace tilejit::ir

namespace tilejit::lang {

using tilejit::DType;
inline constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, f64 = DType::f64;
inline constexpr DType e4m3 = DType::e4m3, e5m2 = DType::e5m2;
inline constexpr DType i8 = DType::i8, i16 = DType::i16, i32 = DType::i32, i64 = DType::i64;
inline constexpr DType u8 = DType::u8, u16 = DType::u16, u32 = DType::u32, u64 = DType::u64;
inline constexpr DType i4 = DType::i4, u4 = DType::u4, i2 = DType::i2, u2 = DType::u2;
inline constexpr DType e2m1 = DType::e2m1, e8m0 = DType::e8m0;
inline constexpr DType boolean = DType::boolean;

namespace detail {

using Location = std::source_location;

/// The library's way into these classes.
struct Access;

}  // namespace detail

/// An immutable value. Building one records nothing; the statement that uses it does.
/// It doesn't convert to `bool`, because it isn't known while tracing: branch on it with `If` or `select`.
class Expr {
 public:
  /// A C++ number. It takes the arithmetic type of whatever it is combined with.
  template <HostNumber T>
  Expr(T number) : Expr(Number(number)) {}

  Expr(const Expr&) = default;
  Expr& operator=(const Expr&) = delete;  ///< A value never changes: use `alloc_var`.

  DType dtype() const;

 private:
  friend detail::Access;
  explicit Expr(Number number);
  explicit Expr(std::shared_ptr<const ir::ExprNode> node) : node_(std::move(node)) {}

  std::shared_ptr<const ir::ExprNode> node_;
  bool is_number_ = false;
};

class Variable;

/// What operators and functions take: an `Expr`, a C++ number or a `Variable`, and where it was written.
class Operand {
 public:
  Operand(const Expr& value, detail::Location where = detail::Location::current()) : value_(value), where_(where) {}
  template <HostNumber T>
  Operand(T number, detail::Location where = detail::Location::current()) : value_(number), where_(where) {}
  Operand(const Variable& variable, detail::Location where = detail::Location::current());

 private:
  friend detail::Access;
  Expr value_;
  detail::Location where_;
};

/// A mutable scalar, from `alloc_var`. It can't be copied: `Expr old = variable;` takes its present value.
class Variable {
 public:
  Variable(Variable&&) = default;

  operator Expr() const;

  Variable& operator=(const Variable& other);
  Variable& operator=(const Operand& value);
  Variable& operator+=(const Operand& value);
  Variable& operator-=(const Operand& value);
  Variable& operator*=(const Operand& value);
  Variable& operator/=(const Operand& value);

 private:
  friend detail::Access;
  explicit Variable(std::shared_ptr<const ir::BufferNode> buffer) : buffer_(std::move(buffer)) {}

  std::shared_ptr<const ir::BufferNode> buffer_;
};

/// Inside `Parallel` each iteration has its own; elsewhere the block has one. `name` is for messages and the CUDA text.
Variable alloc_var(DType dtype, const Operand& initial = 0, std::string_view name = {},
                   detail::Location where = detail::Location::current());

/// A launch argument that is one value.
class Scalar : public Expr {
 public:
  Scalar(std::string_view name, DType dtype, detail::Location where = detail::Location::current());
};

/// An i32 extent that each launch takes from its arguments' shapes. Equal names are the same extent.
Expr dynamic(std::string_view name, detail::Location where = detail::Location::current());

/// An i32 that each launch takes from its device's `GpuTraits::sm_count`. It may stand wherever a dynamic extent may.
Expr sm_count(detail::Location where = detail::Location::current());

Expr operator+(const Operand& a, const Operand& b);
Expr operator-(const Operand& a, const Operand& b);
Expr operator*(const Operand& a, const Operand& b);
Expr operator/(const Operand& a, const Operand& b);
Expr operator%(const Operand& a, const Operand& b);
Expr operator+(const Operand& a);
Expr operator-(const Operand& a);

Expr operator&(const Operand& a, const Operand& b);
Expr operator|(const Operand& a, const Operand& b);
Expr operator^(const Operand& a, const Operand& b);
Expr operator<<(const Operand& value, const Operand& count);
Expr operator>>(const Operand& value, const Operand& count);
Expr operator~(const Operand& a);

Expr operator==(const Operand& a, const Operand& b);
Expr operator!=(const Operand& a, const Operand& b);
Expr operator<(const Operand& a, const Operand& b);
Expr operator<=(const Operand& a, const Operand& b);
Expr operator>(const Operand& a, const Operand& b);
Expr operator>=(const Operand& a, const Operand& b);

/// On the GPU, `b` is evaluated only where `a` leaves the result open.
Expr operator&&(const Operand& a, const Operand& b);
Expr operator||(const Operand& a, const Operand& b);
Expr operator!(const Operand& a);

}  // namespace tilejit::lang
