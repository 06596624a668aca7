// The part of NVRTC that tilejit uses, declared here so that building needs no toolkit.
#pragma once
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "target/target.hpp"

namespace tilejit::cuda {

/// Each function returns 0 for success.
struct Nvrtc {
  int (*version)(int* major, int* minor);
  const char* (*error_text)(int status);
  int (*create)(void** program, const char* source, const char* name, int header_count, const char* const* headers,
                const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, std::size_t*);
  int (*log)(void* program, char*);
  int (*cubin_size)(void* program, std::size_t*);
  int (*cubin)(void* program, char*);
  int (*ptx_size)(void* program, std::size_t*);
  int (*ptx)(void* program, char*);

  template <class Visit>
  void for_each_function(Visit visit) {
    visit("nvrtcVersion", version);
    visit("nvrtcGetErrorString", error_text);
    visit("nvrtcCreateProgram", create);
    visit("nvrtcDestroyProgram", destroy);
    visit("nvrtcCompileProgram", compile);
    visit("nvrtcGetProgramLogSize", log_size);
    visit("nvrtcGetProgramLog", log);
    visit("nvrtcGetCUBINSize", cubin_size);
    visit("nvrtcGetCUBIN", cubin);
    visit("nvrtcGetPTXSize", ptx_size);
    visit("nvrtcGetPTX", ptx);
  }
};

/// 1000 * major + 10 * minor.
int version_of(const Nvrtc& nvrtc);

/// The first of `files` whose code the driver can load, else the first that opens.
std::optional<Nvrtc> choose_nvrtc(std::span<const std::string> files,
                                  const std::function<std::optional<Nvrtc>(const std::string&)>& open);

/// Opens the file or folder that `TILEJIT_NVRTC` names if it is set; otherwise chooses among the loader's path,
/// `CUDA_HOME`, /usr/local/cuda and the folder that the build suggested.
Nvrtc load_nvrtc();

/// Of the one that `compile_cubin` uses. Loads it, or throws.
int nvrtc_version();

/// For tests. Null undoes this.
void replace_nvrtc(const Nvrtc* table);

/// The options that decide the code, and so belong in a cache key.
std::vector<std::string> nvrtc_options(const Target& target);

struct Cubin {
  std::string image;
  std::string log;        ///< With ptxas's report of registers and spills.
  int nvrtc_version = 0;  ///< 1000 * major + 10 * minor.
};

/// Loads NVRTC on first use, and never starts the driver. Threads may compile at once. `name` is for messages.
Cubin compile_cubin(const std::string& source, const std::string& name, const Target& target);

}  // namespace tilejit::cuda
