// Checks a call's arguments against a signature.
#pragma once
#include <array>
#include <cstddef>
#include <span>
#include <tilejit/function.hpp>
#include <vector>

#include "runtime/artifact/signature.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit {

using LaunchValues = std::array<std::int64_t, max_dynamics + max_parameters + 1>;

/// Everything that a launch needs to know about its arguments. Allocates nothing.
class Binding {
 public:
  /// Throws, naming the first argument that doesn't fit. `signature` must outlive `place_workspaces`.
  Binding(const Signature& signature, std::span<const Argument> arguments, int sm_count);

  std::span<const ViewClass> variant() const { return {classes_.data(), count_}; }

  /// The dynamic extents.
  std::span<const std::int64_t> extents() const { return {values_.data(), value_count_ - parameter_count_ - 1}; }
  int sm_count() const { return static_cast<int>(values_[value_count_ - 1]); }

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  /// Call once, with `workspace_bytes()` of aligned memory, before `call`. Throws if that overlaps an argument.
  void place_workspaces(void* memory);

  BoundCall call() const { return {{arguments_.data(), count_}, {values_.data(), value_count_}}; }

 private:
  void bind_workspaces(const Signature& signature);

  const Signature* signature_;
  std::size_t parameter_count_;
  std::size_t count_;
  std::size_t value_count_;
  std::size_t workspace_bytes_ = 0;
  std::array<BoundArgument, max_parameters> arguments_;
  union {  // Skips the default member values: setting all of them would be an eighth of a launch's cost.
    std::array<ViewClass, max_parameters> classes_;
  };
  LaunchValues values_;
};

/// Whether `apply` allocates this parameter.
inline bool is_output(const ParameterSpec& spec) { return !spec.is_scalar && spec.written && !spec.read; }

/// The shapes of the outputs, in order, given every other argument.
std::vector<Dims> output_shapes(const Signature& signature, std::span<const Argument> inputs, int sm_count);

}  // namespace tilejit
