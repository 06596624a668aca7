#pragma once
#include <string_view>
#include <tilejit/log.hpp>

namespace tilejit {

/// Whether `log` would print at this level; ask before building a costly message.
bool logs(LogLevel level);

/// Writes to tilejit's own spdlog logger, which shows only warnings unless `TILEJIT_LOG` or the program says otherwise.
void log(LogLevel level, std::string_view message);

}  // namespace tilejit
