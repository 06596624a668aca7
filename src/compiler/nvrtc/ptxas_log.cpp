#include "compiler/nvrtc/ptxas_log.hpp"

#include <fmt/core.h>

#include <charconv>
#include <sstream>

namespace tilejit::cuda {
namespace {

constexpr std::string_view spill_stores = " bytes spill stores", serialisation_code = "(C75";

/// The number that stands before the first `unit`.
std::optional<int> number_before(std::string_view text, std::string_view unit) {
  const std::size_t end = text.find(unit);
  if (end == std::string_view::npos || end == 0) return std::nullopt;
  const std::size_t start = text.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  const bool found = std::from_chars(text.data() + start, text.data() + end, number).ec == std::errc{};
  return found ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<RegisterUse> register_use(std::string_view log, std::string_view symbol) {
  const std::size_t start = log.find(fmt::format("Function properties for {}\n", symbol));
  if (start == std::string_view::npos) return std::nullopt;
  log.remove_prefix(start);
  const auto registers = number_before(log, " registers"), stack = number_before(log, " bytes stack frame");
  const auto stores = number_before(log, spill_stores), loads = number_before(log, " bytes spill loads");
  if (!registers || !stack || !stores || !loads) return std::nullopt;
  return RegisterUse{*registers, *stack, *stores, *loads};
}

std::vector<std::string> serialisation_notes(std::string_view log, std::string_view symbol) {
  std::vector<std::string> notes;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t code = line.find(serialisation_code);
    if (code != std::string::npos && line.find(fmt::format("'{}'", symbol)) != std::string::npos)
      notes.push_back(line.substr(code));
  }
  return notes;
}

int spilled_bytes(std::string_view log) {
  int bytes = 0;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) bytes += number_before(line, spill_stores).value_or(0);
  return bytes;
}

bool serialises_wgmma(std::string_view log) { return log.find(serialisation_code) != std::string_view::npos; }

}  // namespace tilejit::cuda
