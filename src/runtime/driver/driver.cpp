#include "runtime/driver/driver.hpp"

#include <atomic>

#include "runtime/driver/compile_scope.hpp"
#include "runtime/driver/shared_library.hpp"

namespace tilejit::cuda {
namespace {

std::atomic<const Driver*> replaced_driver;

}  // namespace

StreamOwner new_stream(const Driver& driver, std::string_view action) {
  CUstream_st* stream = nullptr;
  driver.check(driver.create_stream(&stream, non_blocking_stream), action);
  return {stream, driver.destroy_stream};
}

void Driver::raise(Status status, std::string_view action) const {
  if (status == Status::stub_library) {
    fail("can't {}: the libcuda that was found is the toolkit's stub; take its folder off LD_LIBRARY_PATH.", action);
  }
  const char *name = nullptr, *text = nullptr;
  if (error_name(status, &name) != Status::success || error_text(status, &text) != Status::success) {
    fail("can't {}: CUDA driver error {}.", action, static_cast<int>(status));
  }
  fail("can't {}: {} ({}).", action, text, name);
}

Driver load_driver(const std::string& library) {
  void* handle = open_library(library);
  if (handle == nullptr) {
    fail("no CUDA driver was found ({}). Install NVIDIA's driver.", dlerror());
  }
  auto table = load_table<Driver>(handle, library, "install a driver for CUDA 12.0 or later.");
  table.for_each_optional_function([&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, symbol));
  });
  return table;
}

const Driver& driver() {
  if (const Driver* table = replaced_driver.load()) return *table;
  return made_once([] { return load_driver("libcuda.so.1"); });
}

void replace_driver(const Driver* table) { replaced_driver = table; }

}  // namespace tilejit::cuda
