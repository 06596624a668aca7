#include "runtime/launch/sources.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"

namespace tilejit::detail {
namespace {

bool sealed_by_environment() {
  const std::string value = environment("TILEJIT_SEALED");
  if (value == "1" || value == "true") return true;
  if (value.empty() || value == "0" || value == "false") return false;
  fail("TILEJIT_SEALED is '{}'; set it to 1 or 0, and name the bundle in TILEJIT_BUNDLE.", value);
}

}  // namespace

Sources::Sources(const RuntimeOptions& options) : sealed(options.sealed ? *options.sealed : sealed_by_environment()) {
  if (const std::string path = options.bundle.value_or(environment("TILEJIT_BUNDLE")); !path.empty()) {
    bundle = std::make_shared<const cache::Bundle>(cache::Bundle::read(path));
  }
  if (options.cache_dir != "" && !(sealed && bundle)) {
    disk.emplace(options.cache_dir.value_or(cache::default_folder()), options.cache_limit);
  }
  if (const std::string path = options.record.value_or(environment("TILEJIT_RECORD")); !path.empty()) {
    recorder.emplace(path);
  }
}

}  // namespace tilejit::detail
