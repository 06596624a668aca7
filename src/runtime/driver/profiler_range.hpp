#pragma once
#include <string>

namespace tilejit::cuda {

/// The part of NVTX that tilejit uses.
struct Nvtx {
  int (*push)(const char* message);
  int (*pop)();
};

/// For tests. Null undoes this.
void replace_nvtx(const Nvtx* table);

/// Shows its scope in a profiler's timeline. Loads the toolkit's NVTX library only under a profiler, and does nothing
/// where there is none.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& message);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();

 private:
  Nvtx nvtx_;
};

}  // namespace tilejit::cuda
