#include "runtime/cache/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>
#include <thread>

#include "base/error.hpp"

namespace tilejit::cache {
namespace {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

File adopt(int descriptor, const char* mode) {
  if (descriptor < 0) return nullptr;
  File file(fdopen(descriptor, mode));
  if (!file) close(descriptor);
  return file;
}

/// A failure shows when the file is created.
void make_parents(const std::string& path) {
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

[[noreturn]] void fail_with(int reason) { fail("{}", std::generic_category().message(reason)); }

using Clock = std::chrono::steady_clock;

/// For a lock that is held during one read and one write.
constexpr auto update_patience = std::chrono::seconds(2);

/// Polls, since a holder may be stopped for ever. False at the deadline, or where files can't be locked.
bool lock_before(int descriptor, Clock::time_point deadline) {
  while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK || Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

bool is_named(int descriptor, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

/// The file that opening `path` would open or create.
std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  for (int links = 0; links < most_links; ++links) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / target;
  }
  fail_with(ELOOP);
}

/// `finish` is given the written file's descriptor before the rename, and returns 0 or sets `errno`.
template <class Finish>
void write_and_rename(const std::string& path, std::string_view bytes, mode_t mode, Finish finish) {
  File file;
  std::string temporary;
  while (!file) {  // mkstemp takes no mode, and so can't give the umask's.
    temporary = fmt::format("{}{}{:06x}", path, temporary_infix, std::random_device()() % 0x1000000);
    file = adopt(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), "w");
    if (!file && errno != EEXIST) fail_with(errno);
  }
  if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() || std::fflush(file.get()) != 0 ||
      finish(fileno(file.get())) != 0 || std::fclose(file.release()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int reason = errno;
    unlink(temporary.c_str());
    fail_with(reason);
  }
}

}  // namespace

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
  const File file = adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "r");  // A pipe must not hang us.
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_with(errno);
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  std::string bytes(std::min(static_cast<std::size_t>(status.st_size), limit), '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) fail_with(errno);
  return bytes;
}

// No fsync: the reader's checksum catches what a power cut leaves.
void publish_file(const std::string& path, std::string_view bytes) {
  make_parents(path);
  write_and_rename(path, bytes, S_IRUSR | S_IWUSR, [](int /*descriptor*/) { return 0; });
}

void replace_file(const std::string& path, std::string_view bytes) {
  const std::filesystem::path target = behind_links(path);
  std::error_code ignored;
  std::filesystem::create_directories(target.parent_path(), ignored);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  write_and_rename(target, bytes, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE, [&](int descriptor) {
    if (exists) {  // As far as this user and this filesystem can: only root may give a file away.
      [[maybe_unused]] const bool same_group =
          fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, geteuid(), old.st_gid) == 0;
      fchmod(descriptor, old.st_mode & ACCESSPERMS);
    }
    return fsync(descriptor);
  });
}

std::optional<std::uint64_t> add_to_counter(const std::string& path, std::uint64_t amount) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  const File file = adopt(descriptor, "r+");
  if (!file) return std::nullopt;
  lock_before(descriptor, Clock::now() + update_patience);
  std::uint64_t count = 0;
  if (pread(descriptor, &count, sizeof count, 0) != sizeof count) return std::nullopt;
  count += amount;
  return pwrite(descriptor, &count, sizeof count, 0) == sizeof count ? std::optional(count) : std::nullopt;
}

// Appending alone keeps lines whole on a local disk. The lock does so on a network's, and keeps out duplicates.
void append_line_once(const std::string& path, std::string_view line) {
  make_parents(path);
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
  const File file = adopt(descriptor, "a");
  if (!file) fail_with(errno);
  lock_before(descriptor, Clock::now() + update_patience);
  const off_t size = lseek(descriptor, 0, SEEK_END);  // A pipe or a terminal has none.
  const std::string lines = '\n' + (size > 0 ? read_file(path).value_or("") : ""), added = fmt::format("\n{}\n", line);
  if (lines.find(added) != std::string::npos) return;

  const std::string_view text = std::string_view(added).substr(lines.ends_with('\n') ? 1 : 0);
  const off_t end = lseek(descriptor, 0, SEEK_END);
  const ssize_t written = write(descriptor, text.data(), text.size());
  if (written == std::ssize(text)) return;
  // Half a line would make the whole file unreadable.
  fail_with(written < 0 || ftruncate(descriptor, end) != 0 ? errno : ENOSPC);
}

WorkLock::WorkLock(std::string path, std::chrono::milliseconds patience) : path_(std::move(path)) {
  make_parents(path_);
  const Clock::time_point deadline = Clock::now() + patience;
  // The last holder removes the file, so a lock counts only on the one that has the name now.
  for (bool locked = true; locked && Clock::now() < deadline;) {
    const int descriptor = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (descriptor < 0) return;
    locked = lock_before(descriptor, deadline);
    if (locked && is_named(descriptor, path_)) {
      descriptor_ = descriptor;
      return;
    }
    close(descriptor);
  }
}

WorkLock::~WorkLock() {
  if (descriptor_ < 0) return;
  unlink(path_.c_str());
  close(descriptor_);
}

}  // namespace tilejit::cache
