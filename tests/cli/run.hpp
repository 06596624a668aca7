#pragma once
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <tilejit/command.hpp>
#include <vector>

#include "runtime/cache/files.hpp"
#include "support/process.hpp"
#include "support/temporary_folder.hpp"

namespace tilejit::test {

struct CommandResult {
  int status = -1;  ///< -1 if it crashed.
  std::string out;
  std::string errors;
};

/// Runs the command in a child of this process, which inherits its kernels and fakes.
inline CommandResult run_tilejit(const std::vector<std::string>& words) {
  const TemporaryFolder folder;
  const std::string out = folder.path() / "out", errors = folder.path() / "errors", status = folder.path() / "status";
  std::fflush(nullptr);
  const bool ended = succeeded(start_child([&] {
    if (std::freopen(out.c_str(), "w", stdout) == nullptr || std::freopen(errors.c_str(), "w", stderr) == nullptr)
      return false;
    std::vector<const char*> arguments{"tilejit"};
    for (const std::string& word : words) arguments.push_back(word.c_str());
    std::ofstream(status) << run_command(static_cast<int>(arguments.size()), arguments.data());
    return std::fflush(nullptr) == 0;
  }));
  return {ended ? std::stoi(*cache::read_file(status)) : -1, *cache::read_file(out), *cache::read_file(errors)};
}

/// Returns the file's path.
inline std::string write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace tilejit::test
