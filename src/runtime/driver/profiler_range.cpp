#include "runtime/driver/profiler_range.hpp"

#include <atomic>

#include "base/environment.hpp"
#include "runtime/driver/compile_scope.hpp"
#include "runtime/driver/shared_library.hpp"

namespace tilejit::cuda {
namespace {

std::atomic<const Nvtx*> replaced_nvtx;

Nvtx load_nvtx() {
  if (environment("NVTX_INJECTION64_PATH").empty()) return {};  // How a profiler tells NVTX where it is.
  for (const std::string& folder : {std::string(), environment("CUDA_HOME") + "/lib64/", {"/usr/local/cuda/lib64/"}}) {
    for (const char* file : {"libnvtx3interop.so.1", "libnvToolsExt.so.1"}) {
      void* library = open_library(folder + file);
      if (library == nullptr) continue;
      const Nvtx nvtx{reinterpret_cast<decltype(Nvtx::push)>(dlsym(library, "nvtxRangePushA")),
                      reinterpret_cast<decltype(Nvtx::pop)>(dlsym(library, "nvtxRangePop"))};
      if (nvtx.push != nullptr && nvtx.pop != nullptr) return nvtx;
    }
  }
  return {};
}

Nvtx current_nvtx() {
  if (const Nvtx* table = replaced_nvtx.load()) return *table;
  return made_once([] { return load_nvtx(); });
}

}  // namespace

void replace_nvtx(const Nvtx* table) { replaced_nvtx = table; }

ProfilerRange::ProfilerRange(const std::string& message) : nvtx_(current_nvtx()) {
  if (nvtx_.push != nullptr) nvtx_.push(message.c_str());
}

ProfilerRange::~ProfilerRange() {
  if (nvtx_.pop != nullptr) nvtx_.pop();
}

}  // namespace tilejit::cuda
