#include "runtime/launch/recorder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/unicode.hpp"
#include "runtime/artifact/numbers.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/cache/files.hpp"
#include "runtime/cache/manifest_text.hpp"
#include "runtime/driver/compile_scope.hpp"

namespace tilejit::detail {
namespace {

// Written by hand, since a JSON library would add more to the library's build than all of this folder.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') json += '\\';
    const auto code = static_cast<unsigned char>(character);
    json += code < ' ' ? fmt::format("\\u{:04x}", code) : std::string(1, character);
  }
  return json + '"';
}

bool is_plain_text(std::string_view text) { return text.size() <= cache::max_manifest_text && is_utf8(text); }

/// What no string of a manifest can hold goes in hexadecimal, in pieces that one can.
std::string json_text(std::string_view text) {
  if (is_plain_text(text)) return json_string(text);
  std::vector<std::string> pieces;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i % (cache::max_manifest_text / 2) == 0) pieces.emplace_back();
    pieces.back() += fmt::format("{:02x}", static_cast<unsigned char>(text[i]));
  }
  return fmt::format(R"({{"hex": ["{}"]}})", fmt::join(pieces, R"(", ")"));
}

/// A float gets the digits of a double, which a reader parses it as, and a point, which keeps the sign of -0.0.
std::string json_value(const cache::StoredParameter& value) {
  if (value.kind == Parameter::Kind::text) return json_text(value.text);
  if (value.kind == Parameter::Kind::dtype) return json_string(name_of(static_cast<DType>(value.bits)));
  if (!is_float(value.type)) return number_text(value.bits, value.type);
  const double real = to_double(value.bits, value.type);
  const std::string digits = fmt::format("{}", real);
  if (!std::isfinite(real)) return json_string(digits);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string json_parameters(const Call& call) {
  const std::vector<std::string>& names = call.kernel->names();
  const bool named = names.size() == call.values.size() && std::ranges::all_of(names, is_plain_text);
  std::vector<std::string> items;
  for (const cache::StoredParameter& value : call.values) {
    items.push_back((named ? json_string(names[items.size()]) + ": " : "") + json_value(value));
  }
  return fmt::format("{}{}{}", named ? '{' : '[', fmt::join(items, ", "), named ? '}' : ']');
}

bool holds_something_else(const std::string& path) {
  constexpr std::size_t telling_bytes = 1 << 16;
  try {
    std::error_code ignored;  // Opening a pipe to look would disturb its reader.
    return std::filesystem::is_regular_file(path, ignored) &&
           !cache::may_begin_manifests(cache::read_file(path, telling_bytes).value_or(""));
  } catch (const Error&) {
    return false;  // Appending refuses a file that it can't read.
  }
}

}  // namespace

// Absolute, since the program may change its folder.
Recorder::Recorder(const std::string& path) {
  std::error_code error;
  path_ = std::filesystem::absolute(path, error);
  if (error) path_ = path;
  if (holds_something_else(path_)) {
    fail(
        "can't record to '{}': that file is not a recording. Name another in TILEJIT_RECORD or in the runtime's "
        "options.",
        path);
  }
}

void Recorder::add(const Call& call, std::span<const ViewClass> variant, std::string_view target) const {
  const std::string line = fmt::format(
      R"({{"version": 1, "targets": [{}], "kernels": [{{"name": {}, "params": {}, "variant": "{}"}}]}})",
      json_string(target), json_text(call.kernel->kernel()), json_parameters(call), tilejit::to_string(variant));
  const cuda::CompileScope scope;  // A forked child must not inherit the locks.
  const std::scoped_lock lock(mutex_);
  if (!written_.insert(cache::digest_of(line)).second) return;
  try {
    if (holds_something_else(path_)) fail("something else has been written there");
    cache::append_line_once(path_, line);
  } catch (const Error& error) {
    if (std::exchange(warned_, true)) return;
    log(LogLevel::warning, fmt::format("can't record to '{}' ({}), so it will be incomplete.", path_, error.what()));
  }
}

}  // namespace tilejit::detail
