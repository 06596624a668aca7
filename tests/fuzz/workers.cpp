#include "fuzz/workers.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <list>
#include <utility>

#include "base/error.hpp"

namespace tilejit::fuzz {
namespace {

using Clock = std::chrono::steady_clock;

/// One end of a socket. Sending to a dead process does nothing, and receiving from one throws `Closed`.
class Channel {
 public:
  struct Closed {};

  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(descriptor_); }

  bool has_news() const {
    pollfd request{descriptor_, POLLIN, 0};
    return poll(&request, 1, 0) > 0;
  }

  void send_number(std::uint64_t number) const { send(descriptor_, &number, sizeof number, MSG_NOSIGNAL); }

  void send_text(const std::string& text) const {
    send_number(text.size());
    send(descriptor_, text.data(), text.size(), MSG_NOSIGNAL);
  }

  std::uint64_t receive_number() const {
    std::uint64_t number = 0;
    receive(&number, sizeof number);
    return number;
  }

  std::string receive_text() const {
    std::string text(receive_number(), '\0');
    receive(text.data(), text.size());
    return text;
  }

 private:
  void receive(void* data, std::size_t bytes) const {
    if (bytes > 0 && recv(descriptor_, data, bytes, MSG_WAITALL) != static_cast<ssize_t>(bytes)) throw Closed{};
  }

  int descriptor_;
};

[[noreturn]] void serve(const Channel& parent, const Campaign& campaign) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    while (true) {
      const Outcome outcome = campaign.trial(parent.receive_number());
      parent.send_number(static_cast<std::uint64_t>(outcome.verdict));
      parent.send_text(outcome.message);
      parent.send_number(outcome.features.size());
      for (const std::string& feature : outcome.features) parent.send_text(feature);
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
  } catch (const Channel::Closed&) {
    // The parent is gone.
  }
  _exit(1);
}

class Worker {
 public:
  explicit Worker(const Campaign& campaign) : timeout_(campaign.timeout_seconds) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) fail("can't make a socket: {}", std::strerror(errno));
    channel_.emplace(ends[0]);
    const Channel childs_end(ends[1]);
    child_ = fork();
    if (child_ < 0) fail("can't start a worker: {}", std::strerror(errno));
    if (child_ == 0) serve(childs_end, campaign);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  std::uint64_t seed() const { return seed_; }

  void start(std::uint64_t seed) {
    seed_ = seed;
    started_ = Clock::now();
    channel_->send_number(seed);
  }

  /// Nothing while the trial still runs.
  std::optional<Outcome> finish() {
    if (!channel_->has_news()) {
      if (Clock::now() - started_ < timeout_) return std::nullopt;
      return Outcome{Verdict::hung, fmt::format("no result within {} s", timeout_.count())};
    }
    try {
      Outcome outcome{static_cast<Verdict>(channel_->receive_number()), channel_->receive_text()};
      for (auto left = channel_->receive_number(); left > 0; --left) outcome.features.insert(channel_->receive_text());
      return outcome;
    } catch (const Channel::Closed&) {
      const int status = stop();
      return Outcome{Verdict::crashed, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the worker exited"};
    }
  }

 private:
  int stop() {
    int status = 0;
    if (child_ > 0) {
      kill(child_, SIGKILL);
      waitpid(std::exchange(child_, 0), &status, 0);
    }
    return status;
  }

  std::chrono::duration<double> timeout_;
  std::optional<Channel> channel_;
  pid_t child_ = 0;
  std::uint64_t seed_ = 0;
  Clock::time_point started_;
};

}  // namespace

void run_campaign(const Campaign& campaign) {
  constexpr int pause_microseconds = 1000;
  std::list<Worker> workers;
  const auto hire = [&] {
    if (const auto seed = campaign.next_seed()) workers.emplace_back(campaign).start(*seed);
  };
  for (int job = 0; job < campaign.jobs; ++job) hire();
  while (!workers.empty()) {
    usleep(pause_microseconds);
    for (auto next = workers.begin(); next != workers.end();) {
      const auto worker = next++;
      const std::optional<Outcome> outcome = worker->finish();
      if (!outcome) continue;
      campaign.report(worker->seed(), *outcome);
      if (outcome->verdict != Verdict::passed) {
        workers.erase(worker);  // its GPU context may be broken
        hire();
      } else if (const auto seed = campaign.next_seed()) {
        worker->start(*seed);
      } else {
        workers.erase(worker);
      }
    }
  }
}

}  // namespace tilejit::fuzz
