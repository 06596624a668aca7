#include "jit/specialization.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "compiler/codegen/cuda_printer.hpp"
#include "compiler/in_place/in_place.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/nvrtc/versions.hpp"
#include "jit/bundle_lookup.hpp"
#include "runtime/artifact/variant_text.hpp"
#include "runtime/cache/entry.hpp"
#include "runtime/driver/profiler_range.hpp"

namespace tilejit::detail {
namespace {

/// The line that holds this position, without its indent.
std::string_view line_around(std::string_view text, std::size_t position) {
  text.remove_prefix(text.substr(0, position).rfind('\n') + 1);
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find('\n'));
}

}  // namespace

std::string to_string(const thread::Remark& remark) {
  return fmt::format("{}: {}", tilejit::to_string(remark.where), remark.text);
}

Specialization::Specialization(std::shared_ptr<Engine> engine, Call call, ir::Program program, FindSibling find_sibling)
    : engine_(std::move(engine)),
      call_(std::move(call)),
      label_(to_string(call_)),
      program_(std::move(program)),
      signature_(ir::signature_of(*program_)),
      find_sibling_(std::move(find_sibling)) {}

Specialization::Specialization(std::shared_ptr<Engine> engine, Call call, std::shared_ptr<const cache::Bundle> bundle,
                               FindSibling find_sibling)
    : engine_(std::move(engine)),
      call_(std::move(call)),
      label_(to_string(call_)),
      origin_(std::move(bundle)),
      find_sibling_(std::move(find_sibling)) {
  const cache::BundledFunction* function = origin_->function(call_.kernel->kernel(), call_.values);
  if (function == nullptr) fail("{}", explain_absence(*origin_, call_));
  signature_ = function->codes.front().artifact.signature;
  trace_.get([&] { return function->trace; });
}

const ir::Program& Specialization::program() const {
  if (program_) return *program_;
  fail("{} comes from the bundle '{}' without its source, so it can only be launched on a GPU.", label_,
       origin_->path());
}

const cache::Digest& Specialization::trace() const {
  return trace_.get([&] { return cache::digest_of(ir::to_string(program())); });
}

std::shared_ptr<const cache::Bundle> Specialization::bundle() const {
  return origin_ ? origin_ : engine_->sources()->bundle;
}

const std::string& Specialization::refusal(std::span<const ViewClass> variant) const {
  return refusals_.slot({}, variant).get([&] { return program_ ? passes::in_place_refusal(*program_, variant) : ""; });
}

void Specialization::check_in_place(std::span<const ViewClass> variant) const {
  if (const std::string& reason = refusal(variant); !reason.empty()) fail("{}", reason);
}

void Specialization::begin_cpu_launch(std::span<const ViewClass> variant) const {
  check_in_place(variant);
  awaits_second_trace_ = has_program();
}

void Specialization::check_second_trace(const ir::Program& again) const {
  const std::string now = ir::to_string(again);
  if (cache::digest_of(now) == trace()) {
    awaits_second_trace_ = false;
    return;
  }
  const std::string before = ir::to_string(program());
  const auto position = static_cast<std::size_t>(std::ranges::mismatch(before, now).in1 - before.begin());
  fail(
      "{} depends on something that has changed since it was traced, such as a captured variable. A GPU would go on "
      "with the old value. Pass it as a Scalar or as a parameter.\n  then: {}\n  now:  {}",
      label_, line_around(before, position), line_around(now, position));
}

template <class T, class Make>
const T& Specialization::counting_hits(Once<T>& slot, Make make) const {
  bool hit = true;
  const T& value = slot.get([&] {
    hit = false;
    return make();
  });
  if (hit) engine_->memory_hits.add();
  return value;
}

const thread::Module& Specialization::module(std::span<const ViewClass> variant, const Target& target) const {
  return modules_.slot(target.name, variant).get([&] { return lower(variant, target); });
}

const Artifact& Specialization::artifact(std::span<const ViewClass> variant, const Target& target) const {
  return counting_hits(artifacts_.slot({target.name, engine_->generation()}, variant),
                       [&] { return obtain(variant, target); });
}

const cuda::Executable& Specialization::load(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
  return counting_hits(executables_.slot({&gpu, engine_->generation()}, variant),
                       [&] { return engine_->loaded.load(gpu, artifact(variant, engine_->target_for(gpu))); });
}

Winners& Specialization::winners(const cuda::Gpu& gpu) const {
  return *winners_.slot({&gpu, engine_->generation()}, {}).get([&] { return std::make_unique<Winners>(*this, gpu); });
}

Winners* Specialization::peek_winners(const cuda::Gpu& gpu) const {
  const auto* made = winners_.peek({&gpu, engine_->generation()}, {});
  return made != nullptr ? made->get() : nullptr;
}

bool Specialization::claim(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
  bool first = false;
  claims_.slot({&gpu, engine_->generation()}, variant).get([&] { return first = true; });
  return first;
}

void Specialization::record(std::span<const ViewClass> variant, std::string_view target) const {
  if (const auto sources = engine_->sources(); sources->recorder) sources->recorder->add(call_, variant, target);
}

thread::Module Specialization::lower(std::span<const ViewClass> variant, const Target& target) const {
  check_in_place(variant);
  thread::Module lowered = timed(engine_->lower_time, [&] {
    return lower::lower_program(program(), Variant(variant.begin(), variant.end()), target);
  });
  if (logs(LogLevel::info)) {
    for (const thread::Remark& remark : lowered.remarks) {
      log(LogLevel::info, fmt::format("{} for {}: {}", label_, target.name, to_string(remark)));
    }
  }
  return lowered;
}

// The module isn't kept: it is far larger than the cubin, and a GPU never needs it again.
Artifact Specialization::compile(std::span<const ViewClass> variant, const Target& target) const {
  const std::string activity = fmt::format("compiling {} for {}", label_, target.name);
  log(LogLevel::info, activity);
  const cuda::ProfilerRange range("tilejit: " + activity);
  const thread::Module lowered = lower(variant, target);
  const std::string source = timed(engine_->lower_time, [&] { return codegen::print_cuda(lowered); });
  cuda::Cubin cubin = timed(engine_->nvrtc_time, [&] { return cuda::compile_cubin(source, label_, target); });
  engine_->compiles.add();
  log(LogLevel::debug, cubin.log);

  Artifact result{signature_,           target.name, std::move(cubin.image), {}, cubin.nvrtc_version,
                  std::move(cubin.log), label_};
  for (const thread::Kernel& kernel : lowered.kernels) result.kernels.push_back(kernel.plan);
  return result;
}

cache::Digest Specialization::cache_key(std::span<const ViewClass> variant, const Target& target) const {
  return timed(engine_->disk_time, [&] {
    return cache::key_of(
        {program().name, ir::to_key_text(program()), variant, target.name, cuda::nvrtc_options(target)});
  });
}

Artifact Specialization::load_or_compile(std::span<const ViewClass> variant, const Target& target,
                                         const Sources& sources) const {
  const auto& disk = sources.disk;
  if (!disk && !sources.sealed) return compile(variant, target);

  const cache::Digest key = cache_key(variant, target);
  const auto read = [&] { return timed(engine_->disk_time, [&] { return sources.cached(key); }); };
  std::optional<Artifact> stored = read();
  if (!stored && sources.sealed) {
    record(variant, target.name);
    if (disk && cache::is_foreign(disk->peek(key).condition)) {
      fail("{} is needed, and a sealed runtime doesn't compile, but {}.", label_, disk->peek(key).fault);
    }
    fail(
        "{} isn't in the disk cache for {} and the variant {}, and a sealed runtime doesn't compile. Warm the cache, "
        "or set TILEJIT_BUNDLE.",
        label_, target.name, tilejit::to_string(variant));
  }
  const auto lock = stored ? std::nullopt : disk->lock(key);
  if (!stored) stored = read();  // Another process may have held the lock.
  if (stored) {
    engine_->disk_hits.add();
    log(LogLevel::debug, fmt::format("read {} for {} from {}", label_, target.name, disk->path_of(key)));
    return std::move(*stored);
  }
  // What was written is never read back: a network filesystem may deny it for a while.
  Artifact compiled = compile(variant, target);
  timed(engine_->disk_time, [&] { disk->store(key, compiled); });
  return compiled;
}

// A sealed miss is recorded, so that the next bundle has it. A failed compile isn't, since it would fail there too.
Artifact Specialization::obtain(std::span<const ViewClass> variant, const Target& target) const {
  check_in_place(variant);
  const auto sources = engine_->sources();
  if (const auto from = bundle()) {
    const bool is_last_resort = sources->sealed || origin_;
    const Artifact* found = find_code(*from, trace(), variant, target, is_last_resort);
    const bool serves = found != nullptr && (is_last_resort || cuda::driver_loads(found->nvrtc_version));
    if (serves || is_last_resort) record(variant, target.name);
    if (serves) {
      engine_->bundle_hits.add();
      return *found;
    }
    const std::string reason =
        found != nullptr ? explain_too_new(*from, *found) : explain_miss(*from, *this, variant, target);
    if (is_last_resort) fail("{}", reason);
    log(found != nullptr || is_edited(*from, *this) ? LogLevel::warning : LogLevel::info, reason);
  }
  Artifact made = load_or_compile(variant, target, *sources);
  record(variant, target.name);
  return made;
}

}  // namespace tilejit::detail
