#include <array>
#include <filesystem>

#include "base/environment.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/nvrtc/versions.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/driver/shared_library.hpp"

namespace tilejit::cuda {
namespace {

void add_nvrtc_files(std::vector<std::string>& files, const std::string& prefix) {
  for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}) files.push_back(prefix + file);
}

std::optional<Nvrtc> open_nvrtc(const std::string& file) {
  void* library = open_library(file);
  if (library == nullptr) return std::nullopt;
  return load_table<Nvrtc>(library, "the NVRTC library", "install NVRTC 12.1 or later.");
}

Nvrtc search_nvrtc() {
  std::vector<std::string> files;
  if (const std::string chosen = environment("TILEJIT_NVRTC"); !chosen.empty()) {
    add_nvrtc_files(files, chosen + '/');
    files.push_back(chosen);
    if (const auto nvrtc = choose_nvrtc(files, open_nvrtc)) return *nvrtc;
    fail("can't load NVRTC from TILEJIT_NVRTC ({}). Set it to libnvrtc.so or its folder, or unset it.", dlerror());
  }
  add_nvrtc_files(files, "");
  std::string searched = "the loader's path";
  for (const std::string& root : std::array<std::string, 3>{environment("CUDA_HOME"), "/usr/local/cuda",  //
                                                            TILEJIT_NVRTC_HINT}) {
    if (root.empty()) continue;
    for (const char* folder : {"/lib64/", "/lib/", "/"}) add_nvrtc_files(files, root + folder);
    searched += ", " + root;
  }
  if (const auto nvrtc = choose_nvrtc(files, open_nvrtc)) return *nvrtc;
  fail(
      "NVRTC is needed to compile a kernel that isn't cached, and libnvrtc.so is in none of: {}. Install the CUDA "
      "toolkit or the wheel nvidia-cuda-nvrtc, and set TILEJIT_NVRTC if it lies elsewhere.",
      searched);
}

/// NVRTC opens this by name and doesn't look beside itself, but the loader does find a library that is already open.
void preload_builtins(const Nvrtc& nvrtc) {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(nvrtc.version), &self) == 0) return;
  const std::string file = "libnvrtc-builtins.so." + version_text(version_of(nvrtc));
  std::filesystem::path path = self.dli_fname;
  if (open_library(path.parent_path() / file) != nullptr) return;
  std::error_code error;
  path = std::filesystem::canonical(path, error);  // NVRTC may have been found through a link.
  if (!error) open_library(path.parent_path() / file);
}

}  // namespace

std::optional<Nvrtc> choose_nvrtc(std::span<const std::string> files,
                                  const std::function<std::optional<Nvrtc>(const std::string&)>& open) {
  std::optional<Nvrtc> first;
  for (const std::string& file : files) {
    const std::optional<Nvrtc> nvrtc = open(file);
    if (nvrtc && driver_loads(version_of(*nvrtc))) return nvrtc;
    if (!first) first = nvrtc;
  }
  return first;
}

Nvrtc load_nvrtc() {
  const Nvrtc nvrtc = search_nvrtc();
  preload_builtins(nvrtc);
  return nvrtc;
}

}  // namespace tilejit::cuda
