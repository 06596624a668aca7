#include "jit/warmer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "compiler/nvrtc/versions.hpp"
#include "jit/traced_specialization.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/launch/bundle_lookup.hpp"

namespace tilejit::detail {
namespace {

/// Among the winners of one function, the later of two such replaces the earlier.
bool is_for_same_call(const cache::Winner& a, const cache::Winner& b) {
  return std::tie(a.gpu, a.target, a.variant, a.extents) == std::tie(b.gpu, b.target, b.variant, b.extents);
}

bool has_winner_like(std::span<const cache::Winner> winners, const cache::Winner& winner) {
  return std::ranges::any_of(winners, [&](const cache::Winner& known) { return is_for_same_call(known, winner); });
}

void warn_of_lost_winners(const cache::Bundle& old, const cache::BundleBuilder& made) {
  for (const cache::BundledKernel& kernel : old.contents().kernels) {
    for (const cache::BundledFunction& function : kernel.functions) {
      const std::span<const cache::Winner> kept = made.winners(kernel.name, function.parameters);
      const auto lost = std::ranges::find_if(
          function.winners, [&](const cache::Winner& winner) { return !has_winner_like(kept, winner); });
      if (lost == function.winners.end()) continue;
      log(LogLevel::warning,
          fmt::format(
              "{} no longer has its tuning of {} on the {}: that has left the manifest, or its code has changed.",
              old.path(), lost->reference, lost->gpu));
    }
  }
}

}  // namespace

struct Warmer::Job {
  explicit Job(const Request& request)
      : code(&TracedSpecialization::of(Specialization::of(request.function))),
        target(parse_target(request.target)),
        variant(parse_variant(request.variant, code->signature())),
        capability(request.capability) {}

  /// A winner takes its reference's arguments, and has workspaces of its own.
  Job(const Job& reference, const Specialization& winner)
      : code(&TracedSpecialization::of(winner)),
        target(reference.target),
        variant(default_variant(winner.signature())) {
    std::copy_n(reference.variant.begin(), std::min(parameter_count(), reference.parameter_count()), variant.begin());
  }

  std::size_t parameter_count() const { return code->signature().parameters.size(); }

  /// A recording may hold a launch in place that is now refused. It needs no code, and the rest still do.
  bool is_refused() const {
    const std::string& reason = code->refusal(variant);
    if (!reason.empty()) log(LogLevel::warning, "no code is made for " + reason);
    return !reason.empty();
  }

  void check_room(const Artifact& artifact) const {
    if (const std::string lack = capability ? lack_of_room(artifact, *capability) : ""; !lack.empty()) {
      fail("{} doesn't fit its GPU: {}.", code->label(), lack);
    }
  }

  /// Throws unless `artifact` fits, and comes from the NVRTC of version `wanted`, if one is.
  void check(const Artifact& artifact, std::optional<int> wanted) const {
    check_room(artifact);
    if (!wanted || *wanted == artifact.nvrtc_version) return;
    fail("{} for {} was compiled by NVRTC {}, not by {}.", code->label(), target.name,
         version_text(artifact.nvrtc_version), version_text(*wanted));
  }

  /// Gives the code, and whether it had to be stored.
  std::pair<Artifact, bool> warm() const {
    const auto sources = code->engine().sources();
    if (!sources->disk) return {code->artifact(variant, target), true};
    const cache::DiskCache& disk = *sources->disk;
    const cache::Digest key = code->cache_key(variant, target);
    std::optional<Artifact> old = disk.peek(key).content;
    if (old && cuda::available_nvrtc().value_or(old->nvrtc_version) == old->nvrtc_version) {
      disk.touch(key);
      return {std::move(*old), false};
    }
    const Artifact made = old ? code->compile(variant, target) : code->artifact(variant, target);
    if (old || !disk.peek(key).content) disk.store(key, made);  // `artifact` stores only what it compiles.
    const auto [condition, fault, stored] = disk.peek(key);
    if (stored && stored->nvrtc_version == made.nvrtc_version) return {made, true};
    fail("{} was compiled, but can't be kept: {}. The cache must be writable, and its limit large enough.",
         code->label(), stored ? disk.path_of(key) + " still holds another NVRTC's code" : fault);
  }

  const TracedSpecialization* code;  ///< Its `Jit` keeps it.
  Target target;
  Variant variant;
  std::optional<int> capability;  ///< A winner has none: it has run on the GPU that it serves.
  std::vector<cache::Winner> winners;
};

const std::vector<cache::KeyedWinner>& Warmer::cached_winners(const std::string& folder, bool needs_all) {
  return winners_.get([&]() -> std::vector<cache::KeyedWinner> {
    try {
      return cache::all_winners(folder);
    } catch (const Error& error) {
      if (needs_all) throw;
      log(LogLevel::warning, fmt::format("{} No tuned kernel is warmed.", error.what()));
      return {};
    }
  });
}

// The cache's come first, as they do at a launch.
std::vector<cache::Winner> Warmer::winners_for(const Job& job) {
  const Specialization& reference = *job.code;
  const auto sources = reference.engine().sources();
  std::vector<cache::Winner> winners;
  for (const std::string& name : stored_names(reference.call())) {
    for (const auto& [key, winner] : cached_winners(sources->disk ? sources->disk->folder() : "", true)) {
      if (winner.reference == name &&
          key == cache::key_of(cache::TuningKeyParts{name, reference.trace(), winner.gpu, winner.target})) {
        winners.push_back(winner);
      }
    }
  }
  const Call& call = reference.call();
  const cache::BundledFunction* old = replaced_ ? replaced_->function(call.kernel->kernel(), call.values) : nullptr;
  if (old != nullptr && old->trace == reference.trace()) {
    winners.insert(winners.end(), old->winners.begin(), old->winners.end());
  }
  std::erase_if(winners, [&](const cache::Winner& winner) {
    return winner.target != job.target.name || winner.variant != job.variant;
  });
  return winners;
}

std::vector<Warmer::Job> Warmer::jobs_of(const Request& request) {
  std::vector<Job> jobs{Job(request)};
  if (jobs[0].is_refused()) return {};
  const Specialization& reference = *jobs[0].code;
  for (const cache::Winner& winner : winners_for(jobs[0])) {
    if (has_winner_like(jobs[0].winners, winner)) continue;
    try {
      const auto code = reference.sibling(cache::borrow(winner.parameters));
      if (!code || code->trace() != winner.program) fail("its winner has changed since it was tuned.");
      jobs[0].winners.push_back(winner);
      if (code.get() != &reference) jobs.push_back(Job(jobs[0], *code));
    } catch (const Error& error) {
      log(LogLevel::warning, fmt::format("{} is warmed untuned: {}", reference.label(), error.what()));
    }
  }
  return jobs;
}

bool Warmer::warm(const Request& request) {
  bool was_missing = false;
  std::vector<std::pair<const Call*, cache::BundledFunction>> functions;
  for (const Job& job : jobs_of(request)) {
    auto [artifact, is_new] = job.warm();
    was_missing |= is_new;
    job.check_room(artifact);
    artifact.label = job.code->label();  // Calls with one trace share an entry, which is named for the first to come.
    const Call& call = job.code->call();
    functions.emplace_back(
        &call,
        cache::BundledFunction{call.values, job.code->trace(), {{job.variant, std::move(artifact)}}, job.winners});
  }
  const std::scoped_lock lock(mutex_);
  for (auto& [call, function] : functions) {
    bundle_.add(call->kernel->bundled(), std::move(function));
  }
  return was_missing;
}

void Warmer::check(const Request& request) {
  for (const Job& job : jobs_of(request)) {
    const auto sources = job.code->engine().sources();
    if (!sources->disk || sources->disk->folder().empty()) fail("there is no cache folder.");
    const auto [condition, fault, code] = sources->disk->peek(job.code->cache_key(job.variant, job.target));
    if (!code) fail("{} for {}: {}.", job.code->label(), job.target.name, fault);
    job.check(*code, cuda::should_recompile(code->nvrtc_version) ? cuda::available_nvrtc() : std::nullopt);
    if (!cuda::driver_loads(code->nvrtc_version)) {
      fail("{} for {}: this machine's driver can't load the code of NVRTC {}.", job.code->label(), job.target.name,
           version_text(code->nvrtc_version));
    }
  }
}

// This machine's driver doesn't count: a bundle is made to be served elsewhere.
void Warmer::check(const Request& request, const cache::Bundle& bundle) {
  const Job job(request);
  if (job.is_refused()) return;
  const Artifact* code = find_code(bundle, job.code->trace(), job.variant, job.target, false);
  if (code == nullptr) fail("{}", explain_miss(bundle, *job.code, job.variant, job.target));
  job.check(*code, cuda::chosen_nvrtc());
}

void Warmer::write_bundle(const std::string& path, std::string manifest) const {
  const std::scoped_lock lock(mutex_);
  bundle_.write(path, std::move(manifest));
  if (replaced_) warn_of_lost_winners(*replaced_, bundle_);
}

}  // namespace tilejit::detail
