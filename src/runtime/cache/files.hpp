// Whole files, read and written safely beside other processes.
#pragma once
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilejit::cache {

/// What stands between a file's final name and six random characters while it is being written.
inline constexpr std::string_view temporary_infix = ".tmp-";

/// Up to `limit` bytes, or nothing if there is no such file. Throws, giving the reason alone, if it can't be read or
/// isn't a regular file.
std::optional<std::string> read_file(const std::string& path, std::size_t limit = SIZE_MAX);

/// Makes `path` appear complete or not at all. It and the folders that this creates are private to the user.
void publish_file(const std::string& path, std::string_view bytes);

/// The same for a file that the user has named: follows links, keeps an old file's permissions, gives a new one the
/// umask's, and waits for the disk.
void replace_file(const std::string& path, std::string_view bytes);

/// Adds to the u64 that an existing file begins with, and returns the sum; nothing if that can't be done.
std::optional<std::uint64_t> add_to_counter(const std::string& path, std::uint64_t amount);

/// Adds `line` and a newline to the file, unless it has that line already.
void append_line_once(const std::string& path, std::string_view line);

/// Keeps other processes from repeating a piece of work. It is only a courtesy: if the file can't be made or locked,
/// or its holder takes longer than `patience`, this goes ahead without it. A process that dies releases its lock.
class WorkLock {
 public:
  WorkLock(std::string path, std::chrono::milliseconds patience);
  WorkLock(const WorkLock&) = delete;
  WorkLock& operator=(const WorkLock&) = delete;
  /// Removes the file.
  ~WorkLock();

 private:
  std::string path_;
  int descriptor_ = -1;
};

}  // namespace tilejit::cache
