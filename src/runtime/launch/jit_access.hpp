#pragma once
#include <memory>
#include <tilejit/jit.hpp>

#include "runtime/cache/bundle.hpp"
#include "runtime/launch/parameter_list.hpp"

namespace tilejit::detail {

/// The ways to make a `Jit` that aren't public.
struct JitAccess {
  static Jit without_fallback(const Jit& jit) { return Jit(jit.table_); }
  /// One that has no kernel function.
  static Jit from_bundle(const Runtime& runtime, ParameterList parameters, std::shared_ptr<const cache::Bundle> bundle);
};

}  // namespace tilejit::detail
