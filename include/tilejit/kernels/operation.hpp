// What all the ready operations have. Link with tilejit::kernels, or to serve a bundle with tilejit::runtime.
#pragma once
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>
#include <tilejit/tune.hpp>

namespace tilejit::detail {
const Jit& ready_jit(std::string_view operation);
/// Throws unless it has that operation's interface.
Jit checked_jit(Jit jit, std::string_view operation);
}  // namespace tilejit::detail

namespace tilejit::kernels {

struct NoOptions {};

/// Thread-safe and cheap to copy. `Derived` has a `name`, and `prepare(arguments, options)`.
template <class Derived, class ArgumentStruct, class OptionStruct>
class ReadyOperation {
 public:
  using Arguments = ArgumentStruct;
  using Options = OptionStruct;

  // NOLINTBEGIN(bugprone-crtp-constructor-accessibility): each operation inherits them as its public ones.
  /// The library's own, which is registered under its `name`.
  ReadyOperation() : jit_(detail::ready_jit(Derived::name)) {}
  /// One that was made elsewhere, as `find_kernel` or `Bundle::kernel` gives it.
  explicit ReadyOperation(const Jit& jit) : jit_(detail::checked_jit(jit, Derived::name)) {}
  // NOLINTEND(bugprone-crtp-constructor-accessibility)

  /// Checks the arguments, compiles on first use, and launches without waiting.
  void operator()(const Arguments& arguments, const Options& options = {}, Stream stream = {}) const {
    static_cast<const Derived&>(*this).prepare(arguments, options)(stream);
  }

  /// What that call would launch, to inspect it or to compile it ahead.
  Function function(const Arguments& arguments, const Options& options = {}) const {
    return static_cast<const Derived&>(*this).prepare(arguments, options).function;
  }

  const Jit& jit() const { return jit_; }

 private:
  Jit jit_;
};

/// Any ready operation, for callers that know it only at run time. Its values are the members of its arguments, options
/// and tuning, in any order. Enumerators are text, and each element of `extra` has that name.
class Operation {
 public:
  /// The library's own of this name, or else what `find_kernel` gives.
  explicit Operation(std::string_view name);
  /// Throws unless a ready operation made it.
  explicit Operation(const Jit& jit);

  PreparedLaunch prepare(std::span<const NamedValue> values) const { return prepare_(values); }
  /// Throws for an operation that has no autotuner.
  TuneResult tune(std::span<const NamedValue> values, const TuneOptions& how = {}) const { return tune_(values, how); }
  /// For an operation that decides it, as `pack_weights` does. Throws for the others.
  Dims output_shape(std::span<const NamedValue> values) const { return output_shape_(values); }

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::function<PreparedLaunch(std::span<const NamedValue>)> prepare_;
  std::function<TuneResult(std::span<const NamedValue>, const TuneOptions&)> tune_;
  std::function<Dims(std::span<const NamedValue>)> output_shape_;
};

/// Registers all the library's own operations. Not in tilejit::runtime, where `find_kernel` gives the bundle's.
void register_all();

}  // namespace tilejit::kernels
