#pragma once
#include <tilejit/jit.hpp>

namespace decoder {

/// Rotates each token's queries and keys in place, and appends its keys and values to a paged cache.
///
/// Parameters: heads, key_heads, head_size, page_size, base.
/// Arguments: qkv, sequences, positions, block_table, k, v, lengths.
/// A token that the table has no page for isn't appended, so sequence -1 pads a batch.
const tilejit::Jit& rotate_and_append();

}  // namespace decoder
