// Names as people type them.
#pragma once
#include <span>
#include <string>
#include <string_view>

namespace tilejit::cli {

/// Without the white space around it.
std::string_view trimmed(std::string_view text);

/// Trimmed, and in lower case.
std::string folded(std::string_view text);

/// In single quotes, cut short and with control characters spelled out, so that any input is safe to print.
std::string in_quotes(std::string_view text);

/// "unknown kernel 'rms_nrom'; the nearest is 'rms_norm'. Valid: gemm, rms_norm."
std::string unknown(std::string_view noun, std::string_view name, std::span<const std::string> valid);

/// The place of `name` in `valid`. Throws `unknown`'s message if it has none.
std::size_t index_of(std::string_view noun, std::string_view name, std::span<const std::string> valid);

}  // namespace tilejit::cli
