#include <tilejit/compilation.hpp>
#include <tilejit/runtime.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "runtime/driver/compile_scope.hpp"
#include "runtime/launch/engine.hpp"

namespace tilejit {
namespace detail {

RuntimeOptions Engine::options() const {
  const cuda::ForkSafeLock lock(mutex_);
  return options_;
}

void Engine::configure(RuntimeOptions options) {
  if (options.target && !options.target->empty()) parse_target(*options.target);
  auto sources = std::make_shared<Once<std::shared_ptr<const Sources>>>();
  if (options.bundle && !options.bundle->empty()) sources->get([&] { return std::make_shared<Sources>(options); });
  const cuda::ForkSafeLock lock(mutex_);
  options_ = std::move(options);
  sources_ = std::move(sources);
  generation_.add();
}

Target Engine::target_for(const cuda::Gpu& gpu) const {
  const std::string chosen = options().target.value_or(environment("TILEJIT_ARCH"));
  if (chosen.empty()) return best_target(gpu.capability());
  Target target = parse_target(chosen);
  if (!runs_on(target, gpu.capability())) {
    fail("code for {} can't run on the {}; set TILEJIT_ARCH or the runtime's target to sm_{}, or leave them unset.",
         chosen, gpu.model(), gpu.capability());
  }
  return target;
}

std::shared_ptr<const Sources> Engine::sources() {
  const cuda::CompileScope scope;  // A forked child must not inherit the lock.
  std::unique_lock lock(mutex_);
  if (const auto* made = sources_->peek()) return *made;
  const auto sources = sources_;
  const RuntimeOptions options = options_;
  lock.unlock();
  return sources->get([&] { return std::make_shared<Sources>(options); });
}

void Engine::unload() {
  wait_for_background();
  generation_.add();
  loaded.unload();
}

}  // namespace detail

Runtime::Runtime(RuntimeOptions options) : engine_(std::make_shared<detail::Engine>(std::move(options))) {}

Runtime Runtime::global() {
  return cuda::made_once([] { return Runtime(); });  // Never destroyed: the destructors of globals may still launch.
}

RuntimeOptions Runtime::options() const { return engine_->options(); }

void Runtime::configure(RuntimeOptions options) const { engine_->configure(std::move(options)); }

Stats Runtime::stats() const {
  const auto time = [](const detail::Counter& counter) { return std::chrono::nanoseconds(counter.value()); };
  return {.compiles = engine_->compiles.value(),
          .disk_hits = engine_->disk_hits.value(),
          .memory_hits = engine_->memory_hits.value(),
          .trace_time = time(engine_->trace_time),
          .lower_time = time(engine_->lower_time),
          .nvrtc_time = time(engine_->nvrtc_time),
          .disk_time = time(engine_->disk_time),
          .bundle_hits = engine_->bundle_hits.value(),
          .fallbacks = engine_->fallbacks.value(),
          .loaded_bytes = engine_->loaded.bytes()};
}

void Runtime::unload() const { engine_->unload(); }

Stats stats() { return Runtime::global().stats(); }

}  // namespace tilejit
