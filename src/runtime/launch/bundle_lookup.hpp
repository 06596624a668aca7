// Finding code in a bundle, and saying why it isn't there.
#pragma once
#include <span>
#include <string>

#include "runtime/cache/bundle.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// The code for just this variant and target, or null. With `or_slower`, also code that assumes less of the views, or
/// that is for an older target and runs and fits wherever `target` does.
const Artifact* find_code(const cache::Bundle& bundle, const cache::Digest& trace, std::span<const ViewClass> variant,
                          const Target& target, bool or_slower);

/// Whether the bundle has this call, but traced to another program.
bool is_edited(const cache::Bundle& bundle, const Specialization& code);

/// Names the parameters, the argument or the target in which the nearest entry differs.
std::string explain_miss(const cache::Bundle& bundle, const Specialization& code, std::span<const ViewClass> variant,
                         const Target& target);

/// The same for a call that the bundle has no code for at all.
std::string explain_absence(const cache::Bundle& bundle, const Call& call);

/// Why the bundle's `code` is passed over where the driver can't load it.
std::string explain_too_new(const cache::Bundle& bundle, const Artifact& code);

/// "gemm, rms_norm", or "none".
std::string kernel_names(const cache::Bundle& bundle);

}  // namespace tilejit::detail
