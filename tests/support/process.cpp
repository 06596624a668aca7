#include "support/process.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <tilejit/log.hpp>

#include "support/temporary_folder.hpp"

namespace tilejit::test {

pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(60);
  bool passed = false;
  try {
    passed = body();
  } catch (const std::exception& error) {
    std::cerr << "child process: " << error.what() << '\n';
  }
  _exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool succeeded(pid_t child) {
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool passes_in_new_process(const std::string& test_case) {
  const TemporaryFolder folder;
  const std::string output = folder.path() / "output";
  const bool passed = succeeded(start_child([&] {
    dup2(creat(output.c_str(), 0600), STDOUT_FILENO);
    setenv("TMPDIR", folder.path().c_str(), 1);  // a compile that outlives main writes after the child has cleaned up
    return execl("/proc/self/exe", "test", test_case.c_str(), nullptr) == 0;
  }));
  const std::string text(std::istreambuf_iterator<char>(std::ifstream(output).rdbuf()), {});
  if (!passed) std::cout << text;
  return passed && text.find("All tests passed") != std::string::npos;  // Catch2 2 is content to match no case.
}

LogCapture::LogCapture() {
  set_log_level(LogLevel::info);
  set_log_handler([this](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) {
      warnings.emplace_back(message);
    } else {
      information.append(message).push_back('\n');
    }
  });
}

LogCapture::~LogCapture() {
  set_log_handler({});
  set_log_level(LogLevel::warning);
}

}  // namespace tilejit::test
