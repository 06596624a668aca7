#pragma once
#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace tilejit::cuda {

/// Null, with the loader's reason in `dlerror`, if it can't be opened. A library stays for good once it is open:
/// NVIDIA's start threads and register exit handlers.
inline void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

/// Looks up every function that `Table::for_each_function` lists.
template <class Table>
Table load_table(void* library, std::string_view name, std::string_view remedy) {
  Table table{};
  table.for_each_function([&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) fail("{} has no {}; {}", name, symbol, remedy);
  });
  return table;
}

}  // namespace tilejit::cuda
