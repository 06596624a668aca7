// Other processes, and this one's environment and log.
#pragma once
#include <sys/types.h>

#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tilejit::test {

/// Forks a child that succeeds if `body` returns true within a minute. Catch2's macros don't work in it.
pid_t start_child(const std::function<bool()>& body);
bool succeeded(pid_t child);

/// Runs one test case of this program, usually a hidden one, in a new process. Prints its output if it fails.
bool passes_in_new_process(const std::string& test_case);

/// Sets an environment variable, or unsets it for null, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const char* value) : name_(std::move(name)) {
    if (const char* old = std::getenv(name_.c_str())) old_value_ = old;
    set(value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set(old_value_ ? old_value_->c_str() : nullptr); }

 private:
  void set(const char* value) const { value != nullptr ? setenv(name_.c_str(), value, 1) : unsetenv(name_.c_str()); }

  std::string name_;
  std::optional<std::string> old_value_;
};

/// Collects what tilejit logs until the end of the scope.
class LogCapture {
 public:
  LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();

  std::vector<std::string> warnings;
  std::string information;
};

}  // namespace tilejit::test
