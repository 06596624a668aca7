// What tilejit's libraries share to implement <tilejit/tilejit.h>. Not for programs.
#pragma once
#include <tilejit/tilejit.h>

#include <string>
#include <tilejit/bundle.hpp>
#include <tilejit/portable_function.hpp>
#include <vector>

struct tilejit_function {
  tilejit::PortableFunction portable;
};

struct tilejit_bundle {
  tilejit::Bundle bundle;
};

namespace tilejit::detail {

/// Keeps the exception that is being handled for `tilejit_last_error`.
tilejit_status record_exception() noexcept;

template <class Body>
tilejit_status guarded(const Body& body) noexcept {
  try {
    body();
    return TILEJIT_OK;
  } catch (...) {
    return record_exception();
  }
}

template <class T>
T* required(T* pointer, const char* what) {
  if (pointer == nullptr) throw Error(std::string(what) + " is a null pointer.");
  return pointer;
}

std::vector<NamedValue> to_named_values(const std::string& kernel, const tilejit_named_value* values,
                                        std::size_t count);

/// What it throws for too few bytes becomes `TILEJIT_WORKSPACE_TOO_SMALL`.
void launch_in(const PreparedLaunch& launch, Stream stream, void* workspace, std::size_t bytes);

}  // namespace tilejit::detail
