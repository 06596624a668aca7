// Launches that don't wait for their own code.
#pragma once
#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "runtime/launch/backend.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// A `Jit`'s place for one list of parameter values, which is traced when it is first needed.
class Slot {
 public:
  using Code = std::shared_ptr<const Specialization>;

  Slot(Engine& engine, std::function<Code()> trace) : engine_(&engine), trace_(std::move(trace)) {}

  /// Null until it has been traced.
  const Code* peek() const { return code_.peek(); }
  const Code& code() {
    const Code* traced = peek();
    return traced != nullptr ? *traced : trace();
  }

  /// Whether `code` throws, which is found out only once.
  bool is_refused();

  /// The code, if this launch wouldn't have to wait for any of it. Otherwise null, and a background thread makes what
  /// is missing. If that fails, it warns, and that variant isn't tried again under the same options. `self` owns this
  /// slot.
  const Code* ready_or_begin(const std::shared_ptr<Slot>& self, std::span<const Argument> arguments,
                             const Backend& backend, int sm_count, const LaunchOptions& options);

 private:
  [[gnu::cold]] const Code& trace();

  Engine* engine_;
  std::function<Code()> trace_;
  Once<Code> code_;
  std::atomic<bool> busy_, was_refused_;
  std::atomic<std::uint64_t> failed_generation_;  ///< The latest in which tracing failed.
  VariantTable<std::pair<const Backend*, std::uint64_t>, bool> failed_variants_;
};

/// A fallback's own code for `variant`, or its slower code for views of any alignment, whichever is loaded. If neither
/// is, this waits for the first. The second is compiled in the background, so that an odd shape finds it there.
const cuda::Executable& fallback_executable(const Slot::Code& fallback, std::span<const ViewClass> variant,
                                            const cuda::Gpu& gpu);

}  // namespace tilejit::detail
