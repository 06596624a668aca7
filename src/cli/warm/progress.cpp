#include "cli/warm/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/environment.hpp"
#include "base/unicode.hpp"

namespace tilejit::cli {
namespace {

constexpr std::string_view clear_line = "\r\x1b[K";

}  // namespace

Progress::Progress(std::span<const Entry> entries, bool quiet)
    : entries_(entries), quiet_(quiet), terminal_(isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {}

void Progress::add(std::size_t entry, const Outcome& outcome, std::size_t total) {
  const bool failed = !outcome.failure.empty();
  ++done_;
  compiled_ += outcome.value;
  if (failed) failures_.emplace(entry, outcome.failure);
  if (quiet_) return;
  if (terminal_) {
    fmt::print(stderr, "{}[{}/{}] {} compiled, {} failed: {:.40}", clear_line, done_, total, compiled_,
               failures_.size(), terminal_line(entries_[entry].label()));
  } else if (failed || outcome.value > 0) {
    fmt::print(stderr, "[{}/{}] {} {}\n", done_, total, failed ? "FAILED" : "compiled",
               terminal_line(entries_[entry].label()));
  }
}

void Progress::revoke(std::size_t entry, int value, std::string failure) {
  compiled_ -= value;
  failures_.emplace(entry, std::move(failure));
}

void Progress::finish(bool only_checked) const {
  if (terminal_ && !quiet_) fmt::print(stderr, "{}", clear_line);
  for (const auto& [entry, failure] : failures_) {
    fmt::print(stderr, "{}: {}\n  {}\n", terminal_line(entries_[entry].place), terminal_line(entries_[entry].label()),
               terminal_text(failure));
  }
  const int good = done_ - static_cast<int>(failures_.size());
  const std::string counts = only_checked ? fmt::format("{} intact", good)
                                          : fmt::format("{} compiled, {} cached", compiled_, good - compiled_);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start_;
  fmt::print("{}, {} failed in {:.2f} s\n", counts, failures_.size(), time.count());
}

}  // namespace tilejit::cli
