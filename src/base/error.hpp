#pragma once
#include <fmt/core.h>

#include <source_location>
#include <string>
#include <string_view>
#include <tilejit/error.hpp>

namespace tilejit {

/// A place in the user's kernel.
using Location = std::source_location;

/// "gemm.cpp:41".
std::string to_string(const Location& where);

/// Throws an `Error` about something that the user can change.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(fmt::format(text, std::forward<Args>(args)...));
}

/// The same, prefixed with the user's file and line.
template <class... Args>
[[noreturn]] void fail_at(const Location& where, fmt::format_string<Args...> text, Args&&... args) {
  fail("{}: {}", to_string(where), fmt::format(text, std::forward<Args>(args)...));
}

/// Throws an `Error` that blames tilejit.
[[noreturn]] void internal_error(std::string_view what, Location where = Location::current());

inline void ensure(bool invariant, std::string_view what, Location where = Location::current()) {
  if (!invariant) internal_error(what, where);
}

}  // namespace tilejit
