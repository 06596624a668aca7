// A running total of a large cache's bytes, which spares a store from listing the folder. It is only a hint: where it
// is missing, old or over the limit, the folder is listed and the total written anew.
#pragma once
#include <cstdint>
#include <string>

namespace tilejit::cache {

/// Adds a new entry's bytes to the total. True if the folder is known to be within the limit.
bool add_usage(const std::string& folder, std::uint64_t bytes, std::uint64_t limit_bytes);

/// Starts the total from what a listing has found.
void write_usage(const std::string& folder, std::uint64_t bytes);

void forget_usage(const std::string& folder);

}  // namespace tilejit::cache
