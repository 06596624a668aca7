#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <mutex>

#include "base/environment.hpp"
#include "base/unicode.hpp"

namespace tilejit {
namespace {

/// Indexed by `LogLevel`.
constexpr std::array spdlog_levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::off};
constexpr std::array<std::string_view, 4> level_names{"debug", "info", "warning", "off"};

spdlog::level::level_enum to_spdlog(LogLevel level) { return spdlog_levels.at(static_cast<std::size_t>(level)); }

class Sink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_handler(std::function<void(LogLevel, std::string_view)> handler) {
    const std::scoped_lock lock(mutex_);
    handler_ = std::move(handler);
  }

  /// The thread that held it is gone.
  void unlock_in_forked_child() { std::construct_at(&mutex_); }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (handler_) {
      const auto level = static_cast<LogLevel>(std::ranges::find(spdlog_levels, message.level) - spdlog_levels.begin());
      handler_(level, {message.payload.data(), message.payload.size()});
      return;
    }
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    std::fputs(terminal_text({line.data(), line.size()}).c_str(), stderr);
  }
  void flush_() override {}

  std::function<void(LogLevel, std::string_view)> handler_;
};

/// Stays out of spdlog's registry, so that the program's own settings and ours never meet.
struct Log {
  Log() {
    logger.set_pattern("[%n] %l: %v");
    logger.set_level(spdlog::level::warn);
    const std::string wanted = environment("TILEJIT_LOG");
    if (const auto* name = std::ranges::find(level_names, wanted); name != level_names.end()) {
      logger.set_level(to_spdlog(static_cast<LogLevel>(name - level_names.begin())));
    } else if (!wanted.empty()) {
      logger.warn("TILEJIT_LOG is '{}'; use debug, info, warning or off.", wanted);
    }
  }

  std::shared_ptr<Sink> sink = std::make_shared<Sink>();
  spdlog::logger logger{"tilejit", sink};
};

Log& the_log() {
  static Log* log = nullptr;   // Never destroyed: the destructors of globals may still log.
  static std::once_flag made;  // Unlike a static's guard, it starts over in a forked child.
  std::call_once(made, [] {
    log = new Log;
    pthread_atfork(nullptr, nullptr, [] { log->sink->unlock_in_forked_child(); });
  });
  return *log;
}

}  // namespace

void set_log_level(LogLevel level) { the_log().logger.set_level(to_spdlog(level)); }

void set_log_handler(std::function<void(LogLevel, std::string_view)> handler) {
  the_log().sink->set_handler(std::move(handler));
}

bool logs(LogLevel level) { return the_log().logger.should_log(to_spdlog(level)); }

void log(LogLevel level, std::string_view message) {
  the_log().logger.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace tilejit
