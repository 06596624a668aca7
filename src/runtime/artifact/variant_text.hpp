// Variants in recordings, manifests and messages: an item for each argument, such as "16,2+wide,0+unmappable,16+same0".
#pragma once
#include <span>
#include <string>
#include <string_view>

#include "runtime/artifact/signature.hpp"
#include "runtime/artifact/variant.hpp"

namespace tilejit {

std::string to_string(std::span<const ViewClass> variant);

/// An item that is `*`, or left off the end, is that of `default_variant`. Throws for one that no call could have.
Variant parse_variant(std::string_view text, const Signature& signature);

}  // namespace tilejit
