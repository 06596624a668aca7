#include "base/error.hpp"

#include <tilejit/lang/math.hpp>

namespace tilejit {

std::string to_string(const Location& where) {
  const std::string_view path = where.file_name();
  return fmt::format("{}:{}", path.substr(path.find_last_of('/') + 1), where.line());
}

void internal_error(std::string_view what, Location where) {
  fail("internal error in tilejit ({}): {}. Please report it with the kernel that caused it.", to_string(where), what);
}

// Here, since the operations' host sides divide too.
void lang::detail::fail_division_by_zero(Location where) { fail_at(where, "this integer division is by zero."); }

}  // namespace tilejit
