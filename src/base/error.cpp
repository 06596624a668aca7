#include "base/error.hpp"

namespace tilejit {

std::string to_string(const Location& where) {
  const std::string_view path = where.file_name();
  return fmt::format("{}:{}", path.substr(path.find_last_of('/') + 1), where.line());
}

void internal_error(std::string_view what, Location where) {
  fail("internal error in tilejit ({}): {}. Please report it with the kernel that caused it.", to_string(where), what);
}

}  // namespace tilejit
