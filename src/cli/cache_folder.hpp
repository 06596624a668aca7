#pragma once
#include <string>
#include <tilejit/runtime.hpp>

#include "base/error.hpp"
#include "runtime/cache/disk_cache.hpp"

namespace tilejit::cli {

/// The global runtime's. Throws if it has none.
inline std::string cache_folder() {
  std::string folder = Runtime::global().options().cache_dir.value_or(cache::default_folder());
  if (folder.empty()) fail("there is no cache folder; pass --cache-dir, or set TILEJIT_CACHE_DIR or HOME.");
  return folder;
}

}  // namespace tilejit::cli
