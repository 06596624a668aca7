// Escape hatches: choosing a tile's layout, calling CUDA, printing, and checks for the CPU devices.
#pragma once
#include <functional>
#include <span>
#include <string>
#include <tilejit/lang/buffer.hpp>
#include <tilejit/layout.hpp>  // GCC 13 crashes on `annotate_layout(tile, {.threads = ...})` if these types are incomplete
#include <vector>

namespace tilejit::ir {
struct DeviceFunction;
}  // namespace tilejit::ir

namespace tilejit::lang {

/// The `dim` of a thread digit that moves no coordinate: threads that differ only there hold copies.
inline constexpr int replicated = -1;

/// One digit of a mixed-radix number. Each step of it moves coordinate `dim` by `stride`.
struct Digit {
  int extent = 1;
  int dim = 0;
  int stride = 1;
};

/// Which thread and register hold each element: the digits of their numbers, least significant first.
struct FragmentLayout {
  std::vector<Digit> threads = {};
  std::vector<Digit> registers = {};
};

/// Fixes a fragment's layout. It never changes what is computed.
void annotate_layout(const Tile& fragment, const FragmentLayout& layout,
                     detail::Location where = detail::Location::current());
void annotate_layout(const Tile& fragment, const ThreadLayout& layout,
                     detail::Location where = detail::Location::current());

/// Fixes where each element of a shared tile lies. It never changes what is computed.
void annotate_layout(const Tile& shared, const MemoryLayout& layout,
                     detail::Location where = detail::Location::current());

/// Fixes a shared tile's swizzle: 0 (none), 32, 64 or 128 bytes. It never changes what is computed.
void annotate_swizzle(const Tile& shared, int bytes, detail::Location where = detail::Location::current());

/// A pure CUDA function of the user's, called like any other: `f(x, y)`.
class DeviceFunction {
 public:
  using HostFunction = std::function<double(std::span<const double>)>;

  /// `source` defines `__device__ RESULT name(PARAMETERS)`, all of 32- or 64-bit types. The interpreter and the
  /// simulator run `on_host` in its place.
  DeviceFunction(std::string name, std::string source, DType result, std::vector<DType> parameters,
                 HostFunction on_host = {}, detail::Location where = detail::Location::current());

  Expr operator()(detail::Location where = detail::Location::current()) const { return call({}, where); }
  template <detail::Value... Rest>
  Expr operator()(const Operand& first, const Rest&... rest) const {
    return call({first, Operand(rest)...}, {});
  }

 private:
  Expr call(std::initializer_list<Operand> arguments, detail::Location where) const;

  std::shared_ptr<const ir::DeviceFunction> function_;
  DType result_;
  std::vector<DType> parameters_;
};

namespace detail {

/// Text, and where it was written.
struct Label {
  template <std::convertible_to<std::string_view> Text>
  Label(const Text& label, Location location = Location::current()) : text(label), where(location) {}

  std::string_view text;
  Location where;
};

void print_values(const Label& label, std::initializer_list<Operand> values);
void expect_with_values(const Operand& condition, const Label& message, std::initializer_list<Operand> values);

}  // namespace detail

/// Prints a line with the label and the values: once for each block, or inside `Parallel` once for each iteration.
template <detail::Value... Values>
void print(const detail::Label& label, const Values&... values) {
  detail::print_values(label, {Operand(values)...});
}

/// Prints a line for each element, in order: the label, the position in the region and the value.
void print(const detail::Label& label, const Region& region);

/// Where `condition` is false, the CPU devices throw an `Error` with the message and the values. A GPU doesn't check
/// it.
template <detail::Value... Values>
void expect(const Operand& condition, const detail::Label& message, const Values&... values) {
  detail::expect_with_values(condition, message, {Operand(values)...});
}

}  // namespace tilejit::lang
