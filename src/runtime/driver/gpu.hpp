#pragma once
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/driver/driver.hpp"
#include "runtime/driver/workspace_pool.hpp"

namespace tilejit::cuda {

/// A stream of the right GPU.
struct CheckedStream {
  CUstream_st* handle = nullptr;
  CUctx_st* context = nullptr;
  int sm_count = 0;  ///< Those that its kernels run on.
  bool in_current_context = false;
  bool in_green_context = false;     ///< Part of the primary context, with some of its SMs.
  bool in_separate_context = false;  ///< One that the program made, which the primary context doesn't wait for.
};

struct MemoryCheck {
  const char* fault = nullptr;  ///< Why kernels can't use the memory.
  bool unallocated = false;     ///< Freed, or to be allocated by a graph: the driver doesn't tell the two apart.
};

/// One GPU and its memory. Its primary context, which the CUDA runtime shares, is retained for good.
class Gpu {
 public:
  /// Starts the driver.
  Gpu(const Driver& driver, int ordinal);

  const Driver& driver() const { return *driver_; }
  int handle() const { return handle_; }
  CUctx_st* primary_context() const { return primary_context_; }
  const std::string& model() const { return model_; }
  int capability() const { return capability_; }
  int sm_count() const { return sm_count_; }
  std::size_t l2_bytes() const { return l2_bytes_; }

  /// Waits for the primary context with its green ones, for the current one, and for what was given to `await`.
  void synchronize() const;
  /// Has `synchronize` wait for the work so far of a stream in a separate context.
  void await(const CheckedStream& stream) const;

  void* allocate(std::size_t bytes) const;

  // These wait for every stream first, since any of them may be using the memory.
  void free(void* memory) const noexcept;
  void write(void* memory, const void* source, std::size_t bytes) const;
  void read(const void* memory, void* destination, std::size_t bytes) const;

  // These don't wait.
  void copy(void* memory, const void* source, std::size_t bytes, CUstream_st* stream) const;
  void fill(void* memory, unsigned char value, std::size_t bytes, CUstream_st* stream) const;

  /// Whether work on `stream` would join or break a graph capture.
  bool is_capturing(CUstream_st* stream) const;

  WorkspacePool& workspaces() const { return *workspaces_; }

  /// Of the bytes from `first` to `last`.
  MemoryCheck check_memory(Address first, Address last) const;

 private:
  /// A stream of the primary context that only waits for other contexts' events.
  struct Waiter {
    std::once_flag created;
    StreamOwner stream{nullptr, nullptr};
  };

  const Driver* driver_;
  int ordinal_;
  int handle_ = 0;
  CUctx_st* primary_context_ = nullptr;
  std::string model_;
  int capability_ = 0;
  int sm_count_ = 0;
  std::size_t l2_bytes_ = 0;
  std::unique_ptr<WorkspacePool> workspaces_;
  std::unique_ptr<Waiter> waiter_ = std::make_unique<Waiter>();
};

/// Makes a context of the GPU current until the end of the scope.
class ContextScope {
 public:
  /// Keeps the caller's context if it is on this GPU, and otherwise enters the primary one.
  explicit ContextScope(const Gpu& gpu);
  ContextScope(const Gpu& gpu, CUctx_st* context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  CUctx_st* context() const { return context_; }

  /// Throws if `stream` is another GPU's, where our pointers would be illegal addresses.
  CheckedStream check_stream(CUstream_st* stream) const {
    CUctx_st* owner = context_;
    if (stream != nullptr) gpu_->driver().check(gpu_->driver().stream_context(stream, &owner), "use the stream");
    if (owner != gpu_->primary_context()) [[unlikely]]
      return check_unusual_stream(stream, owner);
    return {stream, owner, gpu_->sm_count(), owner == context_};
  }

 private:
  void enter(CUctx_st* context);
  CheckedStream check_unusual_stream(CUstream_st* stream, CUctx_st* owner) const;

  const Gpu* gpu_;
  CUctx_st* context_ = nullptr;
  bool pushed_ = false;
};

}  // namespace tilejit::cuda
