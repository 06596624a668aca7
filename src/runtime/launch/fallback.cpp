#include "runtime/launch/fallback.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/launch/background.hpp"
#include "runtime/launch/idle_launch.hpp"

namespace tilejit::detail {
namespace {

/// What one launch needs. The same steps either look whether it is all there, or make it.
struct Needs {
  std::span<const Argument> arguments;
  const Backend& backend;
  int sm_count;
  bool tuned;
  bool make;

  std::optional<Binding> bind(const Specialization& code) const try {
    return std::make_optional<Binding>(code.signature(), arguments, sm_count);
  } catch (const Error&) {
    return std::nullopt;  // The launch reports it, or passes over a winner.
  }

  bool has_code(const Specialization& code, const Binding& call) const {
    if (backend.gpu) {
      if (make) code.executable(call.variant(), *backend.gpu);
      return code.peek_executable(call.variant(), *backend.gpu) != nullptr;
    }
    if (!backend.simulated) return true;
    if (make) {  // As on a GPU, what a sealed runtime lacks never becomes ready, and what is ready is recorded.
      if (code.engine().sources()->sealed) code.artifact(call.variant(), *backend.simulated);
      code.prepare_simulation(call.variant(), *backend.simulated);
      code.record(call.variant(), backend.simulated->name);
    }
    return code.is_simulation_prepared(call.variant(), *backend.simulated);
  }

  bool has_winner(const Specialization& reference, const Binding& call) const {
    if (!tuned || !backend.gpu) return true;
    const Winners* winners = make ? &reference.winners(*backend.gpu) : reference.peek_winners(*backend.gpu);
    if (winners == nullptr) return false;
    Winner* winner = winners->nearest(call);
    if (winner == nullptr) return true;
    if (!make && !winner->is_settled()) return false;
    const Slot::Code code = winner->code();
    const std::optional<Binding> own_call = code ? bind(*code) : std::nullopt;
    try {
      return !own_call || has_code(*code, *own_call);
    } catch (const Error& error) {
      winner->retire(error.what());
      return true;
    }
  }

  bool are_met(const Specialization& code, const Binding& call) const {
    return has_winner(code, call) && has_code(code, call);
  }
};

/// Keeps a view whose last stride isn't 1, one that needs 64 bits and one that is another as they are: few are.
ViewClass loosened(const ParameterSpec& spec, ViewClass view) {
  if (spec.is_scalar) return view;
  const int least = std::max(size_of(storage_type(spec.dtype)), spec.alignment);
  view.alignment = static_cast<std::uint8_t>(std::min<int>(view.alignment, least));
  view.mappable = false;
  return view;
}

}  // namespace

const Slot::Code& Slot::trace() { return code_.get(std::ref(trace_)); }

bool Slot::is_refused() {
  if (was_refused_) return true;
  try {
    code();
  } catch (const Error&) {
    was_refused_ = true;
  }
  return was_refused_;
}

const Slot::Code* Slot::ready_or_begin(const std::shared_ptr<Slot>& self, std::span<const Argument> arguments,
                                       const Backend& backend, int sm_count, const LaunchOptions& options) {
  const std::uint64_t generation = engine_->generation();
  if (const Code* traced = peek()) {
    const Needs needs{arguments, backend, sm_count, options.tuned, false};
    const std::optional<Binding> call = needs.bind(**traced);
    if (!call || is_idle(**traced, *call)) return traced;
    if (options.workspace && options.workspace->bytes < call->workspace_bytes()) return nullptr;
    if (needs.are_met(**traced, *call)) return traced;
    if (failed_variants_.peek({&backend, generation}, call->variant()) != nullptr) return nullptr;
  }
  if (failed_generation_ == generation || busy_.exchange(true)) return nullptr;

  // Only the arguments' shapes and addresses are read, so their memory may be gone by then.
  auto work = [weak = std::weak_ptr(self), kept = std::vector(arguments.begin(), arguments.end()), &backend, sm_count,
               generation, tuned = options.tuned] {
    const std::shared_ptr<Slot> slot = weak.lock();
    if (!slot) return;
    std::optional<Variant> variant;
    const auto give_up = [&](std::string_view reason) {
      if (variant) {
        slot->failed_variants_.slot({&backend, generation}, *variant).get([] { return true; });
      } else {
        slot->failed_generation_ = generation;
      }
      log(LogLevel::warning, fmt::format("a kernel keeps running its fallback: {}", reason));
    };
    try {
      const Needs needs{kept, backend, sm_count, tuned, true};
      const std::optional<Binding> call = needs.bind(*slot->code());
      if (!call || is_idle(*slot->code(), *call)) return;
      variant.emplace(call->variant().begin(), call->variant().end());
      if (slot->failed_variants_.peek({&backend, generation}, *variant) == nullptr) needs.are_met(*slot->code(), *call);
    } catch (const std::exception& error) {
      give_up(error.what());
    } catch (...) {
      give_up("its function threw what is no std::exception.");
    }
  };
  run_in_background(std::move(work), [weak = std::weak_ptr(self)] {
    if (const std::shared_ptr<Slot> slot = weak.lock()) slot->busy_ = false;
  });
  return nullptr;
}

const cuda::Executable& fallback_executable(const Slot::Code& fallback, std::span<const ViewClass> variant,
                                            const cuda::Gpu& gpu) {
  const Signature& signature = fallback->signature();
  const std::size_t count = signature.parameters.size();
  std::array<ViewClass, max_parameters> classes;
  const std::span loose(classes.data(), variant.size());
  for (std::size_t i = 0; i < loose.size(); ++i) {
    loose[i] = loosened(i < count ? signature.parameters[i] : signature.workspaces[i - count], variant[i]);
  }
  const cuda::Executable* slower = fallback->peek_executable(loose, gpu);
  if (slower != nullptr && fallback->peek_executable(variant, gpu) == nullptr) return *slower;

  const cuda::Executable& own = fallback->executable(variant, gpu);
  if (slower == nullptr && fallback->claim(loose, gpu)) {
    run_in_background([fallback, wanted = Variant(loose.begin(), loose.end()), &gpu] {
      try {
        fallback->executable(wanted, gpu);
      } catch (const std::exception& error) {
        log(LogLevel::debug, error.what());
      }
    });
  }
  return own;
}

}  // namespace tilejit::detail
