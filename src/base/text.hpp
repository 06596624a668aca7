#pragma once
#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace tilejit {

/// "232,448".
inline std::string with_commas(std::int64_t number) {
  return number < 1000 ? std::to_string(number) : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

}  // namespace tilejit
