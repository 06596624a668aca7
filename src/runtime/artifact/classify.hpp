// From the views of a call to the variant that fits them.
#pragma once
#include <span>
#include <tilejit/dims.hpp>

#include "runtime/artifact/signature.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit {

/// Fills in `bound`, giving the strides that address nothing (of an extent of 1, or of an empty view) whichever value
/// suits the fastest code, and returns the view's class. Leaves `same_as` alone.
ViewClass bind_view(void* data, DType dtype, const Dims& shape, const Dims& strides, BoundArgument& bound);

/// Whether both are tensors that have the same elements in the same places, and at least one.
bool same_view(const ParameterSpec& spec, const BoundArgument& a, const ParameterSpec& other, const BoundArgument& b);

/// Sets `same_as` for parameters that are one view.
void mark_same_views(const Signature& signature, std::span<const BoundArgument> arguments,
                     std::span<ViewClass> classes);

/// The variant of dense, distinct tensors at the start of their allocations, where rows are as aligned as declared and
/// no dynamic extent spoils that.
Variant default_variant(const Signature& signature);

}  // namespace tilejit
