#include <mutex>
#include <thread>

#include "support/fake_cuda.hpp"
#include "support/nvrtc_cache.hpp"

namespace tilejit::test {
namespace {

FakeNvrtc* fake_nvrtc = nullptr;

const std::string& source_of(void* program) { return *static_cast<std::string*>(program); }

const std::string& last_log() {
  return fake_nvrtc->logs.at(std::min<std::size_t>(fake_nvrtc->finished, fake_nvrtc->logs.size()) - 1);
}

int give_size(std::string_view text, std::size_t* size) {
  *size = text.size();
  return 0;
}

int give_text(std::string_view text, char* out) {
  text.copy(out, text.size());
  return 0;
}

int version(int* major, int* minor) {
  *major = fake_nvrtc->version[0];
  *minor = fake_nvrtc->version[1];
  return 0;
}

int create(void** program, const char* source, const char*, int, const char* const*, const char* const*) {
  *program = new std::string(source);
  return 0;
}

int destroy(void** program) {
  delete static_cast<std::string*>(*program);
  return 0;
}

int compile(void*, int count, const char* const* options) {
  static std::mutex mutex;
  ++fake_nvrtc->started;
  std::this_thread::sleep_for(fake_nvrtc->delay);
  const std::scoped_lock lock(mutex);
  fake_nvrtc->options.clear();
  for (int i = 0; i < count; ++i) fake_nvrtc->options.append(options[i]).push_back(' ');
  ++fake_nvrtc->finished;
  return fake_nvrtc->failures > 0 ? fake_nvrtc->failures-- : 0;
}

constexpr cuda::Nvrtc fake_nvrtc_table{
    .version = version,
    .error_text = [](int) { return "NVRTC_ERROR_FAKE"; },
    .create = create,
    .destroy = destroy,
    .compile = compile,
    .log_size = [](void*, std::size_t* size) { return give_size(last_log(), size); },
    .log = [](void*, char* out) { return give_text(last_log(), out); },
    .cubin_size = [](void* program, std::size_t* size) { return give_size(source_of(program), size); },
    .cubin = [](void* program, char* out) { return give_text(source_of(program), out); },
    .ptx_size = [](void* program, std::size_t* size) { return give_size(source_of(program), size); },
    .ptx = [](void* program, char* out) { return give_text(source_of(program), out); },
};

}  // namespace

FakeNvrtc::FakeNvrtc() {
  fake_nvrtc = this;
  cuda::replace_nvrtc(&fake_nvrtc_table);
}

FakeNvrtc::~FakeNvrtc() {
  cuda::replace_nvrtc(cached_nvrtc());
  fake_nvrtc = nullptr;
}

}  // namespace tilejit::test
