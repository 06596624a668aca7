// What every operation's host side needs.
#pragma once
#include <mutex>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>

namespace tilejit::kernels {

/// As a parameter, stands for an extent that the kernel reads at launch: the fallback of `background`.
inline constexpr int any_extent = -1;

/// The process's one registered result of the lambda `make`. Unlike a static's guard, `call_once` starts over in a
/// child that is forked meanwhile, and registering one `Jit` twice is harmless.
template <class Make>
const Jit& shared_jit(const Make& make) {
  static constinit const Jit* jit = nullptr;
  static constinit std::once_flag made, registered;
  std::call_once(made, [&] { jit = new Jit(make()); });
  std::call_once(registered, [] { register_kernel(*jit); });
  return *jit;
}

/// Throws "operation: what is value, but it must be rule." unless `holds`.
template <class Value>
void require(bool holds, std::string_view operation, std::string_view what, Value value, std::string_view rule) {
  if (holds) return;
  std::string message(operation);
  message.append(": ").append(what).append(" is ");
  if constexpr (std::same_as<Value, DType>) {
    message.append(name_of(value));
  } else {
    message.append(std::to_string(value));
  }
  throw Error(message.append(", but it must be ").append(rule).append("."));
}

/// `tuned`, or `by_rule` where the caller has left it at 0.
constexpr int tuned_or(int tuned, int by_rule) { return tuned != 0 ? tuned : by_rule; }

}  // namespace tilejit::kernels
