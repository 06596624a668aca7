#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <tilejit/tune.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/unicode.hpp"
#include "runtime/launch/jit_access.hpp"
#include "runtime/launch/specialization.hpp"
#include "runtime/tune/contest.hpp"

namespace tilejit {
namespace {

using detail::Specialization;

Device device_of(const Signature& signature, std::span<const Argument> arguments) {
  std::optional<Device> device;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<TensorView>(&arguments[i]);
    if (view == nullptr) continue;
    if (device && view->device() != *device) {
      fail("{}: argument {} is on {}, but the first tensor is on {}; all tensors must be on one device.",
           signature.name, signature.parameters[i].name, view->device().name(), device->name());
    }
    device = view->device();
  }
  if (!device) fail("{}: no argument is a tensor, so there is no device to tune on.", signature.name);
  return *device;
}

cache::StoredCandidate stored_form(const Candidate& candidate) {
  cache::StoredCandidate stored;
  for (const ParameterValue& value : candidate) {
    const auto [kind, type, bits, text] = detail::to_parameter(value);
    stored.push_back({kind, type, bits, std::string(text)});
  }
  return stored;
}

void show_progress(std::string_view name, std::string_view stage, int done, int total) {
  if (isatty(STDERR_FILENO) == 0 || !logs(LogLevel::warning)) return;
  const std::string line =
      done < total ? fmt::format("tuning {}: {} {}/{}", terminal_line(name), stage, done, total) : "";
  std::fprintf(stderr, "\r%s\033[K", line.c_str());
}

TuneResult hold_contest(const Jit& jit, std::span<const Candidate> candidates, std::span<const Argument> arguments,
                        Device device, TuneOptions options) {
  if (!options.progress) options.progress = std::bind_front(show_progress, jit.name());
  TuneResult result = detail::Contest(jit, arguments, device, options).run(candidates);
  for (const auto& [name, rejection, microseconds] : result.trials) {
    const std::string outcome = microseconds > 0 ? fmt::format("{:.1f} us", microseconds) : "passed";
    log(LogLevel::info, fmt::format("tuning {}: {}", name, rejection.empty() ? outcome : rejection));
  }
  return result;
}

}  // namespace

TuneResult tune(const Jit& jit, const std::vector<Candidate>& candidates, const std::vector<Argument>& arguments,
                const TuneOptions& options) {
  const Jit plain = detail::JitAccess::without_fallback(jit);
  if (candidates.empty()) fail("{}: there are no candidates to tune; give at least the reference.", jit.name());
  if (options.tolerance && !(*options.tolerance >= 0)) {
    fail("{}: the tolerance is {}, but it must be 0 or more.", jit.name(), *options.tolerance);
  }
  const Function first = plain.specialize(candidates.front());
  const Specialization& reference = Specialization::of(first);
  const Binding call(reference.signature(), arguments, detail::traits_for(arguments).sm_count);
  const Device device = device_of(reference.signature(), arguments);
  const auto& gpu = detail::Backend::of(device).gpu;
  if (!gpu) return hold_contest(plain, candidates, arguments, device, options);

  cuda::ContextScope(*gpu).check_stream(options.stream.handle());
  if (gpu->is_capturing(options.stream.handle())) {
    fail("{}: can't tune during a graph capture; tune first, and capture the tuned function.", jit.name());
  }
  std::vector<cache::StoredCandidate> field(candidates.size());
  std::ranges::transform(candidates, field.begin(), stored_form);
  const cache::Digest digest = cache::digest_of_candidates(field, options.tolerance.value_or(-1));

  detail::Winners& winners = reference.winners(*gpu);
  if (detail::Winner* known = winners.exact(call); known && !options.again && known->record().candidates == digest) {
    known->code();  // Retires it if it is stale.
    const auto place = std::ranges::find(field, known->record().parameters);
    if (!known->is_retired() && place != field.end()) return {static_cast<std::size_t>(place - field.begin()), {}};
  }
  TuneResult result = hold_contest(plain, candidates, arguments, device, options);
  winners.store(call, digest, field[result.winner], Specialization::of(plain.specialize(candidates[result.winner])));
  return result;
}

}  // namespace tilejit
