// The one function of the C interface that needs the compiler.
#include <tilejit/c_bridge.hpp>

tilejit_status tilejit_function_source(const tilejit_function* function, const char* target, const char** source) {
  using tilejit::detail::required;
  return tilejit::detail::guarded([&] {
    thread_local std::string text;
    text = required(function, "the function")->portable.for_target(required(target, "the target")).source(target);
    *required(source, "the place for the source") = text.c_str();
  });
}
