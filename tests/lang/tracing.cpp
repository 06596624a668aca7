#include "lang/tracing.hpp"

#include "compiler/ir/print.hpp"
#include "compiler/lang/trace.hpp"

namespace tilejit::test {

Body in_kernel(Body body) {
  return [body = std::move(body)] {
    for (auto block : T::Kernel(1)) body();
  };
}

std::string statements_of(const Body& body) {
  return "\n" + ir::to_string(T::trace("test", in_kernel(body)).kernels.front().body);
}

std::string error_of(const Body& function, std::source_location caller) {
  std::string message = "no error";
  try {
    T::trace("test", function);
    return message;
  } catch (const Error& error) {
    message = error.what();
  }
  const std::string place = to_string(caller);
  const std::string file = place.substr(0, place.find(':') + 1);
  for (auto start = message.find(file); start != std::string::npos; start = message.find(file)) {
    message.replace(start, message.find_first_not_of("0123456789", start + file.size()) - start, "HERE");
  }
  const std::string_view prefix = "HERE: ";
  return message.starts_with(prefix) ? message.substr(prefix.size()) : "at the wrong place: " + message;
}

std::string kernel_error_of(const Body& body, std::source_location caller) { return error_of(in_kernel(body), caller); }

}  // namespace tilejit::test
