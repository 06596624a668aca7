#include "support/nvrtc_cache.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/environment.hpp"
#include "runtime/cache/archive.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/cache/names.hpp"

namespace tilejit::test {
namespace {

struct Compilation {
  std::string source, name, log, cubin, ptx;
};

std::string cache_folder() { return environment("TILEJIT_TEST_NVRTC_CACHE"); }

const cuda::Nvrtc& real_nvrtc() {
  static const cuda::Nvrtc table = cuda::load_nvrtc();
  return table;
}

int compile_afresh(Compilation& job, int count, const char* const* options) {
  const cuda::Nvrtc& nvrtc = real_nvrtc();
  void* program = nullptr;
  if (const int status = nvrtc.create(&program, job.source.c_str(), job.name.c_str(), 0, nullptr, nullptr))
    return status;
  const int status = nvrtc.compile(program, count, options);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };
  job.log = fetch(nvrtc.log_size, nvrtc.log);
  job.cubin = fetch(nvrtc.cubin_size, nvrtc.cubin);
  job.ptx = fetch(nvrtc.ptx_size, nvrtc.ptx);
  nvrtc.destroy(&program);
  return status;
}

int compile_or_recall(void* program, int count, const char* const* options) {
  auto& job = *static_cast<Compilation*>(program);
  const std::string key = fmt::format("{}\n{}\n{}\n{}", cuda::version_of(real_nvrtc()),
                                      fmt::join(options, options + count, " "), job.name, job.source);
  const std::string path = cache_folder() + '/' + cache::hex_of(cache::digest_of(key));
  if (const auto stored = cache::read_file(path)) {
    cache::Reader read(*stored);
    read(job.log, job.cubin, job.ptx);
    return 0;
  }
  const int status = compile_afresh(job, count, options);
  if (status == 0) cache::publish_file(path, cache::Writer()(job.log, job.cubin, job.ptx).bytes());
  return status;
}

template <std::string Compilation::*output>
int output_size(void* program, std::size_t* size) {
  *size = (static_cast<Compilation*>(program)->*output).size();
  return 0;
}

template <std::string Compilation::*output>
int copy_output(void* program, char* out) {
  (static_cast<Compilation*>(program)->*output).copy(out, std::string::npos);
  return 0;
}

constexpr cuda::Nvrtc caching_table{
    .version = [](int* major, int* minor) { return real_nvrtc().version(major, minor); },
    .error_text = [](int status) { return real_nvrtc().error_text(status); },
    .create =
        [](void** program, const char* source, const char* name, int, const char* const*, const char* const*) {
          *program = new Compilation{source, name};
          return 0;
        },
    .destroy =
        [](void** program) {
          delete static_cast<Compilation*>(*program);
          return 0;
        },
    .compile = compile_or_recall,
    .log_size = output_size<&Compilation::log>,
    .log = copy_output<&Compilation::log>,
    .cubin_size = output_size<&Compilation::cubin>,
    .cubin = copy_output<&Compilation::cubin>,
    .ptx_size = output_size<&Compilation::ptx>,
    .ptx = copy_output<&Compilation::ptx>,
};

}  // namespace

const cuda::Nvrtc* cached_nvrtc() { return cache_folder().empty() ? nullptr : &caching_table; }

}  // namespace tilejit::test
