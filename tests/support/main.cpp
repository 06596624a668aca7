#define CATCH_CONFIG_RUNNER
#include <algorithm>
#include <cstdlib>

#include "compiler/passes/verify.hpp"
#include "support/nvrtc_cache.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

int main(int argc, char** argv) {
  namespace test = tilejit::test;
  constexpr int skipped_status = 4;  // CTest's SKIP_RETURN_CODE, which recent versions of Catch2 force to this

  const test::TemporaryFolder cache;
  setenv("TILEJIT_CACHE_DIR", cache.path().c_str(), 1);
  tilejit::cuda::replace_nvrtc(test::cached_nvrtc());
  tilejit::passes::verify_every_pass();
  const bool wants_gpu = std::ranges::any_of(test::devices(), [](auto& name) { return name.starts_with("cuda"); });
  if (wants_gpu && !test::has_gpu()) {
    test::record_skip("this machine has no GPU");
  } else if (Catch::Session().run(argc, argv) != 0) {
    return EXIT_FAILURE;
  }
  return test::has_skipped() ? skipped_status : EXIT_SUCCESS;
}
