#include "cli/warm/workers.hpp"

#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <list>
#include <vector>

#include "base/error.hpp"

namespace tilejit::cli {
namespace {

using Work = std::function<int(std::size_t)>;

/// An `Outcome` as one packet.
struct Reply {
  int value;
  std::array<char, 8192> failure;
};

template <class Call>
auto retrying(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

template <class Packet>
void send_packet(int socket, const Packet& packet) {
  retrying([&] { return send(socket, &packet, sizeof packet, MSG_NOSIGNAL); });  // A dead peer shows on receiving.
}

template <class Packet>
bool receive_packet(int socket, Packet& packet) {
  return retrying([&] { return recv(socket, &packet, sizeof packet, MSG_WAITALL); }) == sizeof packet;
}

/// Each compile frees memory that the next needs again. Keeping it saves the page faults, for which
/// the workers would contend in the kernel.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
#endif
}

Outcome attempt(const Work& work, std::size_t task) {
  try {
    return {work(task), ""};
  } catch (const std::exception& error) {
    return {.failure = *error.what() != '\0' ? error.what() : "it threw an exception with no message."};
  } catch (...) {
    return {.failure = "it threw something that is no std::exception."};
  }
}

[[noreturn]] void serve(int socket, pid_t parent, const Work& work) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  keep_freed_memory();
  for (std::size_t task = 0; getppid() == parent && receive_packet(socket, task);) {
    const Outcome outcome = attempt(work, task);
    Reply reply{outcome.value, {}};
    outcome.failure.copy(reply.failure.data(), reply.failure.size() - 1);
    std::fflush(nullptr);
    send_packet(socket, reply);
  }
  _exit(EXIT_SUCCESS);  // The exit handlers are the parent's.
}

class Worker {
 public:
  explicit Worker(const Work& work) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start(errno);
    std::fflush(nullptr);
    const pid_t parent = getpid();
    process_ = fork();
    if (process_ == 0) serve(ends[1], parent, work);
    const int cause = errno;
    close(ends[1]);
    socket_ = ends[0];
    if (process_ > 0) return;
    close(socket_);
    fail_to_start(cause);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    dismiss();
    close(socket_);
    if (alive()) reap();
  }

  int socket() const { return socket_; }
  std::size_t task() const { return task_; }
  bool alive() const { return process_ > 0; }

  void start(std::size_t task) { send_packet(socket_, task_ = task); }
  /// Closing wouldn't do: the later workers have inherited this end.
  void dismiss() const { shutdown(socket_, SHUT_RDWR); }

  Outcome finish() {
    if (Reply reply{}; receive_packet(socket_, reply)) return {reply.value, reply.failure.data()};
    const int status = reap();
    if (!WIFSIGNALED(status))
      return {.failure = fmt::format("its process exited with status {}.", WEXITSTATUS(status))};
    return {.failure = fmt::format("its process died: {}.{}", strsignal(WTERMSIG(status)),
                                   WTERMSIG(status) == SIGKILL ? " If memory ran out, use fewer --jobs." : "")};
  }

 private:
  [[noreturn]] static void fail_to_start(int cause) {
    fail("can't start a worker: {}. Use fewer --jobs.", std::strerror(cause));
  }

  int reap() {
    int status = 0;
    retrying([&] { return waitpid(process_, &status, 0); });
    process_ = -1;
    return status;
  }

  pid_t process_ = -1;
  int socket_ = -1;
  std::size_t task_ = 0;
};

/// The first that has replied or died.
std::list<Worker>::iterator wait_for_one(std::list<Worker>& workers) {
  std::vector<pollfd> sockets;
  for (const Worker& worker : workers) sockets.push_back({worker.socket(), POLLIN, 0});
  if (retrying([&] { return poll(sockets.data(), sockets.size(), -1); }) < 0) {
    fail("can't wait for the workers: {}.", std::strerror(errno));
  }
  const auto ready = std::ranges::find_if(sockets, [](const pollfd& socket) { return socket.revents != 0; });
  return std::next(workers.begin(), ready - sockets.begin());
}

}  // namespace

int available_processors() {
  cpu_set_t allowed;
  long count =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  long quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    count = std::min(count, (quota + period - 1) / period);
  return static_cast<int>(std::max(count, 1L));
}

void run_in_workers(std::size_t count, int jobs, const Work& work,
                    const std::function<void(std::size_t, const Outcome&)>& report) {
  std::list<Worker> busy, dismissed;  // The dismissed exit side by side, and are waited for at the end.
  for (std::size_t next = 0; next < count || !busy.empty();) {
    if (next < count && busy.size() < static_cast<std::size_t>(jobs)) {
      busy.emplace_back(work).start(next++);
      continue;
    }
    const auto worker = wait_for_one(busy);
    const std::size_t task = worker->task();
    const Outcome outcome = worker->finish();
    if (!worker->alive()) {
      busy.erase(worker);
    } else if (next < count) {
      worker->start(next++);
    } else {
      worker->dismiss();
      dismissed.splice(dismissed.end(), busy, worker);
    }
    report(task, outcome);
  }
}

}  // namespace tilejit::cli
