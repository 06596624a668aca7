// The order in which each struct's members are stored. docs/formats.md describes them.
//
// Every later release reads these: add a member only at the end of its `std::tie`, with a default that keeps the
// meaning of older files, and never renumber an enumerator. Each binding names every member, so a member that is added
// and not stored doesn't compile.
#pragma once
#include "runtime/cache/archive.hpp"
#include "runtime/cache/winner.hpp"

namespace tilejit::cache {

template <>
struct Fields<ViewClass> {
  static auto of(auto& value) {
    auto& [alignment, wide, mappable, same_as] = value;
    return std::tie(alignment, wide, mappable, same_as);
  }
};

template <>
struct Fields<Formula::Step> {
  static auto of(auto& value) {
    auto& [code, operand] = value;
    return std::tie(code, operand);
  }
};

template <>
struct Fields<Formula> {
  static auto of(auto& value) {
    auto& [steps] = value;
    return std::tie(steps);
  }
};

template <>
struct Fields<ParameterSpec> {
  static auto of(auto& value) {
    auto& [name, dtype, is_scalar, shape, read, written, alignment, contiguous, exclusive] = value;
    return std::tie(name, dtype, is_scalar, shape, read, written, alignment, contiguous, exclusive);
  }
};

template <>
struct Fields<ClusteredExtent> {
  static auto of(auto& value) {
    auto& [extent, cluster] = value;
    return std::tie(extent, cluster);
  }
};

template <>
struct Fields<Signature> {
  static auto of(auto& value) {
    auto& [name, dynamics, parameters, workspaces, clustered] = value;
    return std::tie(name, dynamics, parameters, workspaces, clustered);
  }
};

template <>
struct Fields<TensorMapRecipe> {
  static auto of(auto& value) {
    auto& [argument, element_bytes, box, swizzle_bytes] = value;
    return std::tie(argument, element_bytes, box, swizzle_bytes);
  }
};

template <>
struct Fields<KernelParameter> {
  static auto of(auto& value) {
    auto& [kind, index, dim] = value;
    return std::tie(kind, index, dim);
  }
};

template <>
struct Fields<KernelPlan> {
  static auto of(auto& value) {
    auto& [symbol, grid, persistent, threads, shared_bytes, parameters, tensor_maps, cluster, early_start,
           cooperative] = value;
    return std::tie(symbol, grid, persistent, threads, shared_bytes, parameters, tensor_maps, cluster, early_start,
                    cooperative);
  }
};

template <>
struct Fields<Artifact> {
  static auto of(auto& value) {
    auto& [signature, target, cubin, kernels, nvrtc_version, log, label] = value;
    return std::tie(signature, target, cubin, kernels, nvrtc_version, log, label);
  }
};

template <>
struct Fields<StoredParameter> {
  static auto of(auto& value) {
    auto& [kind, type, bits, text] = value;
    return std::tie(kind, type, bits, text);
  }
};

template <>
struct Fields<Winner> {
  static auto of(auto& value) {
    auto& [reference, gpu, target, variant, extents, candidates, parameters, program] = value;
    return std::tie(reference, gpu, target, variant, extents, candidates, parameters, program);
  }
};

}  // namespace tilejit::cache
