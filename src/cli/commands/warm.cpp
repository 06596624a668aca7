#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/environment.hpp"
#include "base/log.hpp"
#include "cli/cache_folder.hpp"
#include "cli/command.hpp"
#include "cli/outputs.hpp"
#include "cli/sizes.hpp"
#include "cli/warm/dense_variants.hpp"
#include "cli/warm/progress.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/nvrtc/versions.hpp"
#include "jit/warmer.hpp"
#include "runtime/artifact/requirements.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::cli {
namespace {

using detail::Request;
using detail::Warmer;

constexpr int max_jobs = 512;

struct WarmSettings {
  std::vector<std::string> manifests;
  int jobs = std::min(available_processors(), max_jobs);
  std::string bundle;
  bool check = false;
  bool dry_run = false;
  bool quiet = false;
};

/// Traces the entry.
std::vector<Request> requests_of(const Entry& entry) {
  const Function function = entry.jit.specialize(entry.values);
  if (entry.variant) return {{function, entry.target, *entry.variant, entry.capability}};
  std::vector<Request> requests;
  for (const Variant& variant : dense_variants(detail::Specialization::of(function).signature())) {
    requests.push_back({function, entry.target, to_string(variant), entry.capability});
  }
  return requests;
}

struct Task {
  std::size_t entry;
  std::size_t request;
};

/// A task for each variant, so that one entry's compile side by side. Tracing is the user's code, so the workers do
/// it. An entry that fails here gets one task, which fails in the same way.
std::vector<Task> plan_tasks(const std::vector<Entry>& entries, int jobs) {
  std::vector<std::size_t> counts(entries.size());
  const auto count = [&](std::size_t entry) {
    return entries[entry].variant ? 1 : static_cast<int>(requests_of(entries[entry]).size());
  };
  run_in_workers(entries.size(), jobs, count,
                 [&](std::size_t entry, const Outcome& outcome) { counts[entry] = std::max(outcome.value, 1); });
  std::vector<Task> tasks;
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    for (std::size_t request = 0; request < counts[entry]; ++request) tasks.push_back({entry, request});
  }
  return tasks;
}

/// A manifest's requests, served in worker processes.
class Batch {
 public:
  Batch(const WarmSettings& settings, const std::vector<Entry>& entries)
      : settings_(settings),
        entries_(entries),
        progress_(entries, settings.quiet || settings.check),
        tasks_(plan_tasks(entries, settings.jobs)),
        outcomes_(tasks_.size()) {}

  /// `serve` says whether it compiled.
  void serve_all(const std::function<bool(const Request&)>& serve) {
    const auto work = [&](std::size_t task) { return serve(request_of(task)) ? 1 : 0; };
    run_in_workers(tasks_.size(), settings_.jobs, work, [&](std::size_t task, const Outcome& outcome) {
      outcomes_[task] = outcome;
      progress_.add(tasks_[task].entry, outcome, tasks_.size());
    });
  }

  /// Fails the requests whose code the cache's limit has removed since, to make room for later ones.
  void confirm_kept(Warmer& warmer) {
    if (progress_.compiled() == 0) return;
    const auto work = [&](std::size_t task) {
      if (outcomes_[task].failure.empty()) warmer.check(request_of(task));
      return 0;
    };
    const std::string limit = size_text(Runtime::global().options().cache_limit);
    run_in_workers(tasks_.size(), settings_.jobs, work, [&](std::size_t task, const Outcome& outcome) {
      if (outcome.failure.empty()) return;
      progress_.revoke(
          tasks_[task].entry, outcomes_[task].value,
          fmt::format("the cache, whose limit is {}, didn't keep it; raise --cache-limit. {}", limit, outcome.failure));
    });
  }

  /// Whether all have succeeded.
  bool finish() const {
    progress_.finish(settings_.check);
    return progress_.succeeded();
  }

 private:
  Request request_of(std::size_t task) const {
    return requests_of(entries_[tasks_[task].entry]).at(tasks_[task].request);
  }

  const WarmSettings& settings_;
  const std::vector<Entry>& entries_;
  Progress progress_;
  std::vector<Task> tasks_;
  std::vector<Outcome> outcomes_;
};

bool check(const WarmSettings& settings, const Manifest& manifest) {
  const auto bundle = settings.bundle.empty() ? std::nullopt : std::optional(cache::Bundle::read(settings.bundle));
  Warmer warmer;
  if (!bundle) warmer.cached_winners(cache_folder(), false);
  if (!environment("TILEJIT_NVRTC").empty() && !cuda::chosen_nvrtc()) {
    log(LogLevel::warning, "no NVRTC can be loaded from TILEJIT_NVRTC, so the code of any version passes.");
  }
  Batch batch(settings, manifest.entries());
  batch.serve_all([&](const Request& request) {
    bundle ? Warmer::check(request, *bundle) : warmer.check(request);
    return false;
  });
  return batch.finish();
}

/// Comes first, so that a slip of the hand costs neither another file nor a long run.
std::optional<cache::Bundle> read_replaced_bundle(const WarmSettings& settings) {
  if (settings.bundle.empty()) return std::nullopt;
  for (const std::string& manifest : settings.manifests) {
    if (is_same_file(manifest, settings.bundle)) fail("--bundle would overwrite the manifest {}.", manifest);
  }
  // A misspelt choice must not ship whatever the cache has.
  if (!environment("TILEJIT_NVRTC").empty()) cuda::nvrtc_version();
  return cache::Bundle::read_replaced(settings.bundle);
}

bool warm(const WarmSettings& settings, const Manifest& manifest) {
  Warmer warmer(read_replaced_bundle(settings));
  warmer.cached_winners(cache_folder(), !settings.bundle.empty());
  Batch batch(settings, manifest.entries());
  batch.serve_all([&](const Request& request) { return warmer.warm(request); });
  batch.confirm_kept(warmer);
  const bool complete = batch.finish();
  if (settings.bundle.empty()) return complete;
  if (!complete) fail("{} is not written, since it would be incomplete.", settings.bundle);

  // The workers kept their results to themselves, but left them in the cache.
  for (const Entry& entry : manifest.entries()) {
    for (const Request& request : requests_of(entry)) warmer.warm(request);
  }
  warmer.write_bundle(settings.bundle, manifest.text());
  const std::optional<int> nvrtc = cuda::available_nvrtc();
  print_line("wrote {}, {} bytes{}", settings.bundle, std::filesystem::file_size(settings.bundle),
             nvrtc ? ", compiled by NVRTC " + version_text(*nvrtc) : "");
  return true;
}

int run(const WarmSettings& settings) {
  if (settings.jobs < 1 || settings.jobs > max_jobs)
    fail("--jobs is {}, but must be from 1 to {}.", settings.jobs, max_jobs);
  Manifest manifest;
  for (const std::string& path : settings.manifests) manifest.add_file(path);
  if (settings.dry_run) {
    for (const Entry& entry : manifest.entries()) print_line("{}", entry.label());
    return EXIT_SUCCESS;
  }
  return (settings.check ? check(settings, manifest) : warm(settings, manifest)) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Command warm_command() {
  const auto settings = std::make_shared<WarmSettings>();
  return {
      .name = "warm",
      .summary = "Compile a manifest's kernels into the cache, and optionally into a bundle",
      .details = R"(A manifest is JSON, or a recording that TILEJIT_RECORD=FILE has made:
  {"targets": ["sm_90a"], "kernels": [{"name": "rms_norm", "params": {"N": [768, 5120], "dtype": "bf16"}}]}
A list stands for each of its values, as does a range: {"from": 64, "to": 512, "step": 64}, or with "factor".
The status is 1 if any entry fails; the others are still compiled.

Examples:
  tilejit warm shapes.json
  tilejit warm recording.jsonl --bundle model.tjb
  tilejit warm recording.jsonl --bundle model.tjb --check)",
      .options = {{"MANIFEST", &settings->manifests, "One or more; - is standard input", "", true},
                  {"-j,--jobs", &settings->jobs, "How many processes compile at once", "N"},
                  {"--bundle", &settings->bundle, "Also write it all to one file, keeping that file's tuning", "FILE"},
                  {"--check", &settings->check, "Compile nothing; fail if the cache, or the bundle, lacks intact code"},
                  {"--dry-run", &settings->dry_run, "Only print the entries that the manifest stands for"},
                  {"-q,--quiet", &settings->quiet, "Show no progress"}},
      .run = [settings] { return run(*settings); }};
}

}  // namespace tilejit::cli
