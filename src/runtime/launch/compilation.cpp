#include <atomic>
#include <functional>
#include <tilejit/compilation.hpp>
#include <tilejit/function.hpp>

#include "base/log.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/launch/backend.hpp"
#include "runtime/launch/background.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit {

struct Compilation::State {
  explicit State(std::function<void()> to_do) : work(std::move(to_do)) {}

  std::function<void()> work;  ///< Returns at once if it has succeeded before.
  std::atomic<bool> finished;
};

Compilation::Compilation(std::shared_ptr<State> state) : state_(std::move(state)) {
  const auto attempt = [state = state_] {
    try {
      state->work();
    } catch (...) {
      log(LogLevel::debug, "a background compile has failed; its wait() will say why.");
    }
  };
  detail::run_in_background(attempt, [state = state_] { state->finished = true; });
}

bool Compilation::finished() const { return state_->finished; }

void Compilation::wait() const {
  state_->work();
  state_->finished = true;
}

Compilation Function::compile_async(std::string_view target) const {
  return Compilation(
      std::make_shared<Compilation::State>([*this, name = parse_target(target).name] { compile(name); }));
}

Compilation Function::compile_async(Device device) const {
  return Compilation(std::make_shared<Compilation::State>([*this, &backend = detail::Backend::of(device)] {
    const detail::Specialization& code = own_code();
    if (backend.gpu) code.executable(default_variant(code.signature()), *backend.gpu);
    if (backend.simulated) code.prepare_simulation(default_variant(code.signature()), *backend.simulated);
  }));
}

}  // namespace tilejit
