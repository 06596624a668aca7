#pragma once
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tilejit/array.hpp>
#include <tilejit/compilation.hpp>
#include <tilejit/explanation.hpp>
#include <tilejit/number.hpp>
#include <tilejit/tensor_view.hpp>
#include <utility>
#include <variant>
#include <vector>

namespace tilejit {

/// Gives launches their scratch memory from the caller's own pool.
class WorkspaceAllocator {
 public:
  /// At most once in a launch. The memory is on its device, aligned to 256 bytes, and in use until the stream has run
  /// it.
  virtual void* allocate(std::size_t bytes) = 0;

 protected:
  ~WorkspaceAllocator() = default;
};

namespace detail {
class Slot;
class Specialization;

struct Workspace {
  void* data;
  std::size_t bytes;
  Device device;
  bool was_unallocated;
};

struct LaunchOptions {
  Stream stream;
  std::optional<Device> device;
  std::optional<Workspace> workspace;
  WorkspaceAllocator* allocator = nullptr;
  bool tuned = false;
};
}  // namespace detail

/// What a launch takes: a view or an `Array` for each `Tensor`, a number for each `Scalar`.
using Argument = std::variant<TensorView, Number>;

/// A kernel function whose shape parameters are fixed. Thread-safe, cheap to copy, and may outlive its `Jit`.
class Function {
 public:
  /// Checks the arguments, compiles on first use, and launches on the arguments' device without waiting.
  template <std::convertible_to<Argument>... Arguments>
  void operator()(const Arguments&... arguments) const {
    launch(std::array<Argument, sizeof...(Arguments)>{arguments...});
  }
  void launch(std::span<const Argument> arguments) const;

  /// Takes every argument but the tensors that the kernel only writes, and returns those in order. They start as zeros.
  template <std::convertible_to<Argument>... Arguments>
  std::vector<Array> apply(const Arguments&... inputs) const {
    return apply(std::array<Argument, sizeof...(Arguments)>{inputs...});
  }
  std::vector<Array> apply(std::span<const Argument> inputs) const;

  /// This function, launching on `stream`.
  [[nodiscard]] Function on(Stream stream) const;
  /// This function, accepting only tensors on `device`. Needed where no argument is a tensor.
  [[nodiscard]] Function on(Device device) const;
  /// This function, launching in its place the winner that `tune` has stored for it on such a GPU and such arguments,
  /// if there is one and the `Jit` still exists. Never tunes.
  [[nodiscard]] Function tuned() const;

  /// The bytes that `alloc_global` needs for a launch with these arguments.
  std::size_t workspace_bytes(std::span<const Argument> arguments) const;
  /// This function, using dense, 256-byte-aligned `memory` instead of allocating its workspace.
  [[nodiscard]] Function with_workspace(const TensorView& memory) const;

  const std::string& name() const;
  std::size_t argument_count() const;
  const std::string& argument_name(std::size_t index) const;
  /// Whether a launch may write that argument.
  bool writes(std::size_t index) const;

  // The rest need no GPU and no driver. They concern the code for dense, aligned, distinct tensors.

  /// The CUDA source for a target such as "sm_90a".
  std::string source(std::string_view target) const;
  /// Compiles into the cache.
  void compile(std::string_view target) const;
  /// The same on a background thread. Given a device, it also loads the code there.
  Compilation compile_async(std::string_view target) const;
  Compilation compile_async(Device device) const;
  /// Each faster lowering that the compiler declined, as "file:line: reason".
  std::vector<std::string> remarks(std::string_view target) const;
  /// What NVRTC and ptxas said: registers, spills and warnings. Compiles if need be.
  std::string compile_log(std::string_view target) const;
  /// What the compiler did with each line, and why. Compiles if it can, for ptxas's figures.
  Explanation explain(std::string_view target = "sm_90a") const;
  /// The same for the code that a launch with these arguments would run, which depends on their strides and alignment.
  Explanation explain(std::string_view target, std::span<const Argument> arguments) const;

 private:
  friend class Jit;
  friend struct PreparedLaunch;
  friend class detail::Specialization;
  explicit Function(std::shared_ptr<const detail::Specialization> code, std::shared_ptr<detail::Slot> slot = {})
      : code_(std::move(code)), slot_(std::move(slot)) {}

  /// Not the fallback. Traces if need be.
  const detail::Specialization& own_code() const;
  void launch_or_fall_back(std::span<const Argument> arguments, const detail::LaunchOptions& options) const;

  std::shared_ptr<const detail::Specialization> code_;  ///< If there is a slot, the fallback.
  std::shared_ptr<detail::Slot> slot_;
  detail::LaunchOptions options_;
};

/// A function and its arguments, in the order that it takes them.
struct PreparedLaunch {
  /// Unless the function has a workspace, `allocator` gives it one in place of tilejit's pool.
  void operator()(Stream stream = {}, WorkspaceAllocator* allocator = nullptr) const;
  std::size_t workspace_bytes(Stream stream = {}) const { return function.on(stream).workspace_bytes(arguments); }

  Function function;
  std::vector<Argument> arguments;
};

/// An argument or an option, for callers that know its name only at run time. It borrows its text.
struct NamedValue {
  std::string_view name;
  std::variant<TensorView, Number, std::string_view> value;
};

}  // namespace tilejit
